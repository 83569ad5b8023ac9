family: resnet
depth: 110
recipe: resnet
