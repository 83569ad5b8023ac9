# @package _global_
defaults:
  - override /recipe: stochastic_depth

model:
  family: resnet
  depth: 110
  stochastic_depth: 0.5
  downsample: pool
