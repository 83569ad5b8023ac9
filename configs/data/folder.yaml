# @package _global_
data:
  name: folder
