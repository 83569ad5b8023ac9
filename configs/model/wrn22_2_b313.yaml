# WRN Table 2
family: wrn
depth: 22
width: 2
block: B(3,1,3)
recipe: wrn
