# WRN Table 3
family: wrn
depth: 40
width: 2
block: B(3)
blocks_per_group: 12
recipe: wrn
