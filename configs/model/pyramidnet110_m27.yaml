family: pyramidnet
depth: 110
alpha: 27
widening: multiplicative
recipe: pyramidnet
