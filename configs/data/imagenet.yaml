# @package _global_
data:
  name: imagenet
