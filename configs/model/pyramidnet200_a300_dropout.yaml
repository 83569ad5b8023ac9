family: pyramidnet
layout: imagenet
depth: 200
alpha: 300
dropout: 0.5
recipe: pyramidnet
