# @package _global_
# As for a ResNet.
schedule: {milestones: [30, 60]}
train: {epochs: 90}
