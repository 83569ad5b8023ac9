# @package _global_
# Inferred from fb.resnet.torch, which the paper used.
optim: {lr: 0.1, weight_decay: 1.0e-4}
schedule: {milestones: [30, 60], gamma: 0.1}
train: {epochs: 90, batch_size: 256, drop_last: false}
init: {bn_scale: one}
data: {image_size: 224}
augment: {crop_padding: 0, jitter: 0.4, lighting: 0.1}
