family: resnet
layout: imagenet
depth: 50
width: 2
recipe: wrn
