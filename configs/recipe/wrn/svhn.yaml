# @package _global_
optim: {lr: 0.01}
schedule: {milestones: [80, 120], gamma: 0.1}
train: {epochs: 160}
data: {preprocessing: div255}
augment: {flip: false, crop_padding: 0}
