# @package _global_
# Han, Kim and Kim, Deep Pyramidal Residual Networks (2017), on CIFAR-10. pyramidnet/ has the changes for other data sets.
defaults:
  - _self_
  - optional pyramidnet: ${recipe_for}

optim: {lr: 0.1, momentum: 0.9, nesterov: true, weight_decay: 1.0e-4}
schedule: {milestones: [150, 225], gamma: 0.1}
train: {epochs: 300, batch_size: 128}
init: {conv: fan_out, bn_scale: one}
data: {image_size: 32}
augment: {flip: true, crop_padding: 4, padding: zeros}
