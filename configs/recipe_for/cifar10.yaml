# CIFAR-10, and any small images for which a recipe has no settings of their own.
