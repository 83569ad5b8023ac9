# WRN Table 2
family: wrn
depth: 40
width: 2
block: B(3,1,1)
recipe: wrn
