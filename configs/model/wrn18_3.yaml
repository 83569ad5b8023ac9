# @package _global_
defaults:
  - override /recipe: wrn
  - override /recipe_for: imagenet

model:
  family: resnet
  layout: imagenet
  depth: 18
  width: 3
