# @package _global_
defaults:
  - override /recipe: stochastic_depth1202

model:
  family: resnet
  depth: 1202
  stochastic_depth: 0.5
  downsample: pool
