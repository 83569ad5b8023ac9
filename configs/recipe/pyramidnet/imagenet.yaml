# @package _global_
optim: {lr: 0.05}
schedule: {milestones: [60, 90, 105]}
train: {epochs: 120}
data: {image_size: 224}
augment: {crop_padding: 0, jitter: 0.4, lighting: 0.1}
