family: resnet
layout: imagenet
depth: 34
width: 1.5
recipe: wrn
