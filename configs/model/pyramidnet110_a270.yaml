family: pyramidnet
depth: 110
alpha: 270
recipe: pyramidnet
