name: imagenet
