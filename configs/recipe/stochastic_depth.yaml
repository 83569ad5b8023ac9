# @package _global_
# Huang et al., Deep Networks with Stochastic Depth (2016).
defaults:
  - resnet
  - _self_
  - optional stochastic_depth: ${recipe_for}

schedule: {milestones: [250, 375]}
train: {epochs: 500}
