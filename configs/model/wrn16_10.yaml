family: wrn
depth: 16
width: 10
recipe: wrn
