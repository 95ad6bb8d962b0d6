extends: mini-resnet
set: {n: 0}
