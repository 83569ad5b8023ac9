# @package _global_
defaults:
  - override /recipe: pyramidnet
  - override /recipe_for: imagenet

model:
  family: pyramidnet
  layout: imagenet
  depth: 200
  alpha: 300
