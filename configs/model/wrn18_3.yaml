family: resnet
layout: imagenet
depth: 18
width: 3
recipe: wrn
