# @package _global_
# Used when no model= is given.
defaults:
  - wrn28_10
