family: wrn
depth: 28
width: 2
recipe: wrn
