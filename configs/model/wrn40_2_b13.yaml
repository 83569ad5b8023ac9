# @package _global_
# WRN Table 2
defaults:
  - override /recipe: wrn

model:
  family: wrn
  depth: 40
  width: 2
  block: B(1,3)
