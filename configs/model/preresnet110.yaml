family: preresnet
depth: 110
recipe: resnet
