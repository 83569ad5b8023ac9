family: wrn
depth: 22
width: 10
recipe: wrn
