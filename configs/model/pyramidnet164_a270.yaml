# @package _global_
defaults:
  - override /recipe: pyramidnet

model:
  family: pyramidnet
  depth: 164
  alpha: 270
  block: bottleneck
