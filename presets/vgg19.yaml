extends: vgg16
about: The deepest VGG, with sixteen 3×3 convolutions. Without shortcuts or batch norm, more depth had stopped helping.
source: Simonyan and Zisserman, Very Deep Convolutional Networks for Large-Scale Image Recognition, configuration E

let:
  convs: [2, 2, 4, 4, 4]
