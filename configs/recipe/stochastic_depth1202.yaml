# @package _global_
# Huang et al. (2016) for depth 1202: lr 0.01 for the first 10 of 300 epochs.
defaults:
  - resnet

schedule: {milestones: [150, 225], warmup_epochs: 10, warmup_factor: 0.1}
train: {epochs: 300}
