# @package _global_
# A combination of later practice for either family. It is no paper's recipe, and its accuracy is unmeasured.
defaults:
  - _self_
  - optional modern: ${recipe_for}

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
data: {image_size: 32}
augment: {flip: true, crop_padding: 4, padding: reflect, trivial: true, cutout: 16}
