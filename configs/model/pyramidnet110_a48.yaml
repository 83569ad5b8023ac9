family: pyramidnet
depth: 110
alpha: 48
recipe: pyramidnet
