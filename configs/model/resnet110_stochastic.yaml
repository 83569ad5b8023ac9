family: resnet
depth: 110
stochastic_depth: 0.5
recipe: stochastic_depth
