# @package _global_
defaults:
  - override /recipe: wrn

model:
  family: wrn
  depth: 16
  width: 8
  dropout: paper  # 0.4 on SVHN, else 0.3
