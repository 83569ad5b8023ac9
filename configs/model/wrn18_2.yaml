family: resnet
layout: imagenet
depth: 18
width: 2
recipe: wrn
