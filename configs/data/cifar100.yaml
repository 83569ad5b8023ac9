# @package _global_
defaults:
  - override /recipe_for: cifar100

data:
  name: cifar100
