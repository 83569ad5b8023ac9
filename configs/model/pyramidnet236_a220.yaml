family: pyramidnet
depth: 236
alpha: 220
block: bottleneck
recipe: pyramidnet
