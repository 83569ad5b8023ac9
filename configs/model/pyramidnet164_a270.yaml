family: pyramidnet
depth: 164
alpha: 270
block: bottleneck
recipe: pyramidnet
