family: pyramidnet
depth: 110
alpha: 4.75
widening: multiplicative
recipe: pyramidnet
