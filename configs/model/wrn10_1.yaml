# @package _global_
# In neither paper: a small network for the demo and for trials
defaults:
  - override /recipe: wrn

model:
  family: wrn
  depth: 10
  width: 1
