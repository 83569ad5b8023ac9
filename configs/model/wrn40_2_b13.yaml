# WRN Table 2
family: wrn
depth: 40
width: 2
block: B(1,3)
recipe: wrn
