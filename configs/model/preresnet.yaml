# Any pre-activation ResNet for small images: set model.depth and model.block.
family: preresnet
depth: 110
recipe: resnet
