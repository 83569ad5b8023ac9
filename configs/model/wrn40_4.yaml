family: wrn
depth: 40
width: 4
recipe: wrn
