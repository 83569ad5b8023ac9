# @package _global_
defaults:
  - override /recipe: wrn

model:
  family: wrn
  depth: 16
  width: 10
