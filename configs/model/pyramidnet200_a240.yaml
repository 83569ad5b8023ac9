# @package _global_
defaults:
  - override /recipe: pyramidnet

model:
  family: pyramidnet
  depth: 200
  alpha: 240
  block: bottleneck
