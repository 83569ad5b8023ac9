family: resnet
depth: 1202
recipe: resnet
