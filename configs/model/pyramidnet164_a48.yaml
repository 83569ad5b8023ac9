family: pyramidnet
depth: 164
alpha: 48
block: bottleneck
recipe: pyramidnet
