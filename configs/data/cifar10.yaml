# @package _global_
data:
  name: cifar10
