family: wrn
depth: 22
width: 8
recipe: wrn
