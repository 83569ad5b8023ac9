family: resnet
layout: imagenet
depth: 50
recipe: resnet
