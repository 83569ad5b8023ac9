# @package _global_
# WRN Table 2
defaults:
  - override /recipe: wrn

model:
  family: wrn
  depth: 22
  width: 2
  block: B(3,1,3)
