# Any WRN: set model.depth and model.width.
family: wrn
depth: 28
width: 10
recipe: wrn
