# @package _global_
defaults:
  - override /recipe_for: svhn

data:
  name: svhn
