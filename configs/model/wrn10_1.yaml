# In neither paper: a small network for the demo and for trials
family: wrn
depth: 10
width: 1
recipe: wrn
