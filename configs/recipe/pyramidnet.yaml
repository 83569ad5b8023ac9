# Han, Kim and Kim, Deep Pyramidal Residual Networks (2017)
name: pyramidnet
cifar10:
  optim: {lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 1.0e-4}
  schedule: {milestones: [150, 225], gamma: 0.1}
  train: {epochs: 300, batch_size: 128}
  init: {conv: fan_out, bn_scale: one}
  augment: {flip: true, crop_padding: 4, padding: zeros}
cifar100:
  optim: {lr: 0.5}
imagenet:
  optim: {lr: 0.05, momentum: 0.9, nesterov: true, weight_decay: 1.0e-4}
  schedule: {milestones: [60, 90, 105], gamma: 0.1}
  train: {epochs: 120, batch_size: 128}
  init: {conv: fan_out, bn_scale: one}
  augment: {flip: true, jitter: 0.4, lighting: 0.1}
