family: pyramidnet
depth: 272
alpha: 200
block: bottleneck
recipe: pyramidnet
