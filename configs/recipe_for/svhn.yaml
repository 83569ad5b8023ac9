# Chosen for data.name=svhn.
