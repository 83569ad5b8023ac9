# @package _global_
defaults:
  - override /recipe: pyramidnet

model:
  family: pyramidnet
  depth: 272
  alpha: 200
  block: bottleneck
