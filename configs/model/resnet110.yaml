# @package _global_
defaults:
  - override /recipe: resnet110

model:
  family: resnet
  depth: 110
