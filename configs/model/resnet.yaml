# Any post-activation ResNet for small images: set model.depth.
family: resnet
depth: 110
recipe: resnet
