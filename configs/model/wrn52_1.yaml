# @package _global_
defaults:
  - override /recipe: wrn

model:
  family: wrn
  depth: 52
  width: 1
