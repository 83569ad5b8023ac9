# @package _global_
# The paper uses the same settings as on CIFAR-10.
