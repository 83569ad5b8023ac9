family: resnet
layout: imagenet
depth: 101
recipe: resnet
