# @package _global_
defaults:
  - override /recipe: wrn

model:
  family: wrn
  depth: 22
  width: 8
