family: wrn
depth: 52
width: 1
recipe: wrn
