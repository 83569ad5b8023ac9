# @package _global_
# A small WRN on generated images: no download and no GPU.
defaults:
  - override /model: wrn10_1
  - override /data: synthetic

train: {epochs: 8, batch_size: 64}
