family: pyramidnet
layout: imagenet
depth: 101
alpha: 360
recipe: pyramidnet
