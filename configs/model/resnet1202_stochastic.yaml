family: resnet
depth: 1202
stochastic_depth: 0.5
recipe: stochastic_depth
