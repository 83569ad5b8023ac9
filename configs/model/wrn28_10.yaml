family: wrn
depth: 28
width: 10
recipe: wrn
