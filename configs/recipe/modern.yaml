# A combination of later practice for either family. It is no paper's recipe, and its accuracy is unmeasured.
name: modern
cifar10:
  optim:
    lr: 0.1
    momentum: 0.9
    nesterov: true
    weight_decay: 5.0e-4
    decay_bn_and_biases: false
    clip_norm: 5
    ema_decay: 0.999
  schedule: {kind: cosine, warmup_epochs: 5}
  train: {epochs: 200, batch_size: 128, drop_last: true, label_smoothing: 0.1}
  init: {conv: fan_out, bn_scale: one}
  augment: {flip: true, crop_padding: 4, padding: reflect, trivial: true, cutout: 16}
cifar100: {}
imagenet:
  optim:
    lr: 0.1
    momentum: 0.9
    nesterov: true
    weight_decay: 5.0e-5
    decay_bn_and_biases: false
    clip_norm: 5
    ema_decay: 0.9998
  schedule: {kind: cosine, warmup_epochs: 5}
  train: {epochs: 200, batch_size: 256, drop_last: true, label_smoothing: 0.1}
  init: {conv: fan_out, bn_scale: one}
  augment: {flip: true, trivial: true, mixup: 0.2, cutmix: 1}
