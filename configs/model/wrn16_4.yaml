family: wrn
depth: 16
width: 4
recipe: wrn
