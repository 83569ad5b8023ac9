# Chosen for an ImageNet network, on any data.
