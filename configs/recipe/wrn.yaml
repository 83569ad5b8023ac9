# @package _global_
# Zagoruyko and Komodakis, Wide Residual Networks (2016), on CIFAR-10. wrn/ has the changes for other data sets.
defaults:
  - _self_
  - optional wrn: ${recipe_for}

optim: {lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 5.0e-4}
schedule: {milestones: [60, 120, 160], gamma: 0.2}
train: {epochs: 200, batch_size: 128, drop_last: true}
init: {conv: fan_in, bn_scale: uniform}
data: {image_size: 32}
augment: {flip: true, crop_padding: 4, padding: reflect}
