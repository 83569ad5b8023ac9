family: wrn
depth: 40
width: 8
recipe: wrn
