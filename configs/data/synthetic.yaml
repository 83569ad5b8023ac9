# @package _global_
data:
  name: synthetic
