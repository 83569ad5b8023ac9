family: pyramidnet
depth: 200
alpha: 240
block: bottleneck
recipe: pyramidnet
