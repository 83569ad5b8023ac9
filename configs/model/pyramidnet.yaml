# @package _global_
# Any PyramidNet: set model.depth, model.alpha, model.block and model.widening.
defaults:
  - override /recipe: pyramidnet

model:
  family: pyramidnet
  depth: 110
  alpha: 48
