# @package _global_
# Any WRN: set model.depth and model.width.
defaults:
  - override /recipe: wrn

model:
  family: wrn
  depth: 28
  width: 10
