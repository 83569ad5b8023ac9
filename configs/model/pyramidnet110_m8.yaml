family: pyramidnet
depth: 110
alpha: 8
widening: multiplicative
recipe: pyramidnet
