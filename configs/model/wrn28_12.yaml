family: wrn
depth: 28
width: 12
recipe: wrn
