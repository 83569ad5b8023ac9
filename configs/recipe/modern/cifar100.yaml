# @package _global_
# The same settings as on CIFAR-10.
