# @package _global_
defaults:
  - override /recipe: resnet

model:
  family: preresnet
  depth: 110
