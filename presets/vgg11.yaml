extends: vgg16
about: The shallowest VGG, with eight 3×3 convolutions. Nine in ten of its parameters are in the three linear layers.
source: Simonyan and Zisserman, Very Deep Convolutional Networks for Large-Scale Image Recognition, configuration A

let:
  convs: [1, 1, 2, 2, 2]
