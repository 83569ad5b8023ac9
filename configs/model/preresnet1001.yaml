family: preresnet
depth: 1001
block: bottleneck
recipe: resnet
