# @package _global_
# A small WRN on generated images: no download and no GPU.
defaults:
  - override /model: wrn
  - override /data: synthetic

model: {depth: 10, width: 1}
train: {epochs: 8, batch_size: 64}
