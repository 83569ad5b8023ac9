family: resnet
layout: imagenet
depth: 18
recipe: wrn
