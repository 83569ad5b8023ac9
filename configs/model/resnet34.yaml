family: resnet
layout: imagenet
depth: 34
recipe: wrn
