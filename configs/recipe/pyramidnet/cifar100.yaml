# @package _global_
optim: {lr: 0.5}
