# @package _global_
# Any post-activation ResNet for small images: set model.depth.
defaults:
  - override /recipe: resnet

model:
  family: resnet
  depth: 110
