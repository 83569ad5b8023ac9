# @package _global_
defaults:
  - override /recipe: resnet

model:
  family: resnet
  depth: 1202
