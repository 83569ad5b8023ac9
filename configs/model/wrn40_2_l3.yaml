# WRN Table 3
family: wrn
depth: 40
width: 2
block: B(3,3,3)
blocks_per_group: 4
recipe: wrn
