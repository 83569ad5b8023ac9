family: wrn
depth: 40
width: 10
recipe: wrn
