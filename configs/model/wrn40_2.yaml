family: wrn
depth: 40
width: 2
recipe: wrn
