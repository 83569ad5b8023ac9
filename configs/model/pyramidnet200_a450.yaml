family: pyramidnet
layout: imagenet
depth: 200
alpha: 450
recipe: pyramidnet
