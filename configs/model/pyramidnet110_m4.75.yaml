# @package _global_
defaults:
  - override /recipe: pyramidnet

model:
  family: pyramidnet
  depth: 110
  alpha: 4.75
  widening: multiplicative
