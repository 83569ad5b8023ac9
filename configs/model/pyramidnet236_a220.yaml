# @package _global_
defaults:
  - override /recipe: pyramidnet

model:
  family: pyramidnet
  depth: 236
  alpha: 220
  block: bottleneck
