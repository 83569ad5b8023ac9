# @package _global_
defaults:
  - override /recipe: resnet
  - override /recipe_for: imagenet

model:
  family: preresnet
  layout: imagenet
  depth: 200
