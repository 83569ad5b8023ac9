# Zagoruyko and Komodakis, Wide Residual Networks (2016)
name: wrn
cifar10:
  optim: {lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 5.0e-4}
  schedule: {milestones: [60, 120, 160], gamma: 0.2}
  train: {epochs: 200, batch_size: 128, drop_last: true}
  init: {conv: fan_in, bn_scale: uniform}
  augment: {flip: true, crop_padding: 4, padding: reflect}
cifar100: {}
svhn:
  optim: {lr: 0.01}
  schedule: {milestones: [80, 120], gamma: 0.1}
  train: {epochs: 160}
  data: {preprocessing: div255}
  augment: {flip: false, crop_padding: 0}
imagenet:  # inferred from fb.resnet.torch, which the paper used
  optim: {lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 1.0e-4}
  schedule: {milestones: [30, 60], gamma: 0.1}
  train: {epochs: 90, batch_size: 256}
  init: {conv: fan_in, bn_scale: one}
  augment: {flip: true, jitter: 0.4, lighting: 0.1}
