# Chosen for data.name=cifar100.
