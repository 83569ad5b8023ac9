family: wrn
depth: 40
width: 1
recipe: wrn
