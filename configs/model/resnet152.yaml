family: resnet
layout: imagenet
depth: 152
recipe: resnet
