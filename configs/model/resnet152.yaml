# @package _global_
defaults:
  - override /recipe: resnet
  - override /recipe_for: imagenet

model:
  family: resnet
  layout: imagenet
  depth: 152
