# @package _global_
# Inferred.
schedule: {milestones: [30, 60]}
train: {epochs: 90, batch_size: 256}
