family: resnet
layout: imagenet
depth: 34
width: 2
recipe: wrn
