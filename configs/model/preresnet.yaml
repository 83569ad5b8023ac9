# @package _global_
# Any pre-activation ResNet for small images: set model.depth and model.block.
defaults:
  - override /recipe: resnet

model:
  family: preresnet
  depth: 110
