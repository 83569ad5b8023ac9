family: pyramidnet
layout: imagenet
depth: 200
alpha: 300
recipe: pyramidnet
