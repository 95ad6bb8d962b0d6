//! The accuracy that others have published for the presets' architectures.

use serde::Serialize;

pub const IMAGENET: &str = "ImageNet";
const CIFAR: &str = "CIFAR-10";

const TORCHVISION: &str = "torchvision's IMAGENET1K_V1 weights";
const PYTORCHCV: &str = "pytorchcv's table of models";
const RESNETS: &str = "the models that He and others released";

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Published {
    /// In percent, from a single crop.
    pub top1: f64,
    pub data: &'static str,
    pub source: &'static str,
}

/// Each figure is for the network exactly as its preset builds it. That is why AlexNet, GoogLeNet and the deeper
/// ResNets do not have torchvision's, whose layers differ.
const ALL: [(&str, f64, &str, &str); 23] = [
    ("alexnet", 61.5, IMAGENET, PYTORCHCV),
    ("cifar-resnet", 94.03, CIFAR, PYTORCHCV),
    ("convnext-tiny", 82.52, IMAGENET, TORCHVISION),
    ("darts", 97.24, CIFAR, "its authors' mean of ten runs"),
    ("densenet121", 74.434, IMAGENET, TORCHVISION),
    ("efficientnet-b0", 77.692, IMAGENET, TORCHVISION),
    ("efficientnet-v2-s", 84.228, IMAGENET, TORCHVISION),
    ("googlenet", 68.7, IMAGENET, "Caffe's BVLC GoogleNet model"),
    ("mobilenet-v1", 70.9, IMAGENET, "TensorFlow-Slim's table of models"),
    ("mobilenet-v2", 71.878, IMAGENET, TORCHVISION),
    ("mobilenet-v3-large", 74.042, IMAGENET, TORCHVISION),
    ("mobilenet-v3-small", 67.668, IMAGENET, TORCHVISION),
    ("resnet18", 69.758, IMAGENET, TORCHVISION),
    ("resnet34", 73.314, IMAGENET, TORCHVISION),
    ("resnet50", 75.3, IMAGENET, RESNETS),
    ("resnet101", 76.4, IMAGENET, RESNETS),
    ("resnet152", 77.0, IMAGENET, RESNETS),
    ("resnext50", 77.618, IMAGENET, TORCHVISION),
    ("shufflenet-v1", 65.61, IMAGENET, PYTORCHCV),
    ("shufflenet-v2", 69.362, IMAGENET, TORCHVISION),
    ("vgg11", 69.02, IMAGENET, TORCHVISION),
    ("vgg16", 71.592, IMAGENET, TORCHVISION),
    ("vgg19", 72.376, IMAGENET, TORCHVISION),
];

pub fn of(preset: &str) -> Option<Published> {
    ALL.into_iter().find(|(name, ..)| *name == preset).map(|(_, top1, data, source)| Published { top1, data, source })
}
