family: wrn
depth: 16
width: 8
recipe: wrn
