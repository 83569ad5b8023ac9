family: pyramidnet
depth: 164
alpha: 84
block: bottleneck
recipe: pyramidnet
