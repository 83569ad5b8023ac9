# @package _global_
defaults:
  - override /recipe: stochastic_depth

model:
  family: resnet
  depth: 1202
  stochastic_depth: 0.5
