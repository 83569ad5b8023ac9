# @package _global_
defaults:
  - override /recipe: wrn

model:
  family: wrn
  depth: 40
  width: 10
