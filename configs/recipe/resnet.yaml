# The ResNet baselines, as in fb.resnet.torch
name: resnet
extends: pyramidnet
cifar10:
  optim: {lr: 0.1}
  schedule: {milestones: [80, 121]}
  train: {epochs: 164}
imagenet:  # inferred
  optim: {lr: 0.1}
  schedule: {milestones: [30, 60]}
  train: {epochs: 90, batch_size: 256}
