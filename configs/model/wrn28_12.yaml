# @package _global_
defaults:
  - override /recipe: wrn

model:
  family: wrn
  depth: 28
  width: 12
