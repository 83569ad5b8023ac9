# Any PyramidNet: set model.depth, model.alpha, model.block and model.widening.
family: pyramidnet
depth: 110
alpha: 48
recipe: pyramidnet
