family: pyramidnet
layout: imagenet
depth: 200
alpha: 450
dropout: 0.5
recipe: pyramidnet
