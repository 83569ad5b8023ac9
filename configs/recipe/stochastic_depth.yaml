# Huang et al. (2016) train for 500 epochs. The drops, at a half and three quarters of that, are inferred.
name: stochastic_depth
extends: resnet
cifar10:
  schedule: {milestones: [250, 375]}
  train: {epochs: 500}
