family: resnet
layout: imagenet
depth: 18
width: 1.5
recipe: wrn
