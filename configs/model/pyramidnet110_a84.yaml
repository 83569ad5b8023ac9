family: pyramidnet
depth: 110
alpha: 84
recipe: pyramidnet
