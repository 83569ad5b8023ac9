# @package _global_
# WRN Table 3
defaults:
  - override /recipe: wrn

model:
  family: wrn
  depth: 40
  width: 2
  block: B(3,3,3)
  blocks_per_group: 4
