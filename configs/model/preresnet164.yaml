family: preresnet
depth: 164
block: bottleneck
recipe: resnet
