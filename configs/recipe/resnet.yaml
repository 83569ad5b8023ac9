# @package _global_
# The ResNet baselines, as in fb.resnet.torch.
defaults:
  - pyramidnet
  - _self_
  - optional resnet: ${recipe_for}

optim: {lr: 0.1}
schedule: {milestones: [80, 121]}
train: {epochs: 164}
