# @package _global_
# He et al., Deep Residual Learning (2016), start depth 110 at lr 0.01 for about 400 steps, which is one epoch.
defaults:
  - resnet

schedule: {warmup_epochs: 1, warmup_factor: 0.1}
