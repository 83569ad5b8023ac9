family: preresnet
layout: imagenet
depth: 200
recipe: resnet
