# @package _global_
optim: {weight_decay: 5.0e-5, ema_decay: 0.9998}
train: {batch_size: 256}
data: {image_size: 224}
augment: {crop_padding: 0, cutout: 0, mixup: 0.2, cutmix: 1}
