"""Writes checkpoints/: one small network as PyTorch saves it in several ways, with what PyTorch makes of it.

Run it with `benches/run ../tests/reference/checkpoints.py`. tests/it/checkpoints.rs reads the files.
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torchvision
from make import noise, start
from torch import nn

FOLDER = Path(__file__).parent / "checkpoints"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.conv2, self.bn2 = nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4)
        self.fc1, self.fc2 = nn.Linear(36, 6), nn.Linear(6, 3)

    def forward(self, x):
        self.first = self.bn1(self.conv1(x)).relu()
        self.second = (self.first + self.bn2(self.conv2(self.first))).relu()
        return self.fc2(self.fc1(nn.functional.max_pool2d(self.second, 2).flatten(1)).tanh())


class Trap:
    """Python would make a folder on loading it."""

    def __reduce__(self):
        return os.mkdir, ("ran",)


def filled(net):
    """Each tensor follows from its place in the state_dict."""
    for key, (name, tensor) in enumerate(net.state_dict().items(), 1):
        if tensor.is_floating_point():
            tensor.copy_(1 + 0.2 * noise(tensor.shape, key) if name.endswith("_var") else start(name, tensor, key))
    return net.eval()


def grad_cam(net, layer, score):
    scores = net(noise([1, 3, 8, 8], 0).float())
    maps = getattr(net, layer)
    (gradient,) = torch.autograd.grad(scores[0, score], maps)
    return (gradient.mean((2, 3), keepdim=True) * maps).sum(1).relu().flatten().tolist()


def listing(name):
    net = filled(torchvision.models.get_model(name, num_classes=5))
    tensors = [[key, list(tensor.shape)] for key, tensor in net.state_dict().items()]
    return {"tensors": tensors, "logits": net(noise([1, 3, 32, 32], 0).float())[0].tolist()}


net = filled(Net())
weights = net.state_dict()
torch.save(weights, FOLDER / "plain.pth")
torch.save(weights, FOLDER / "legacy.pth", _use_new_zipfile_serialization=False)
torch.save(filled(Net()).double().to(memory_format=torch.channels_last), FOLDER / "module.pt")
torch.save({"first": weights, "second": weights}, FOLDER / "two.pt")
training = {"args": argparse.Namespace(lr=0.1, tags={"a"}), "trap": Trap(), "best": torch.tensor(0.5), "ema": weights}
torch.save({**training, "model": nn.DataParallel(net).state_dict()}, FOLDER / "training.ckpt")
expected = {
    "logits": net(noise([1, 3, 8, 8], 0).float())[0].tolist(),
    "grad_cam": {layer: [grad_cam(net, layer, score) for score in range(3)] for layer in ["first", "second"]},
    "shufflenet-v2": listing("shufflenet_v2_x1_0"),
    "mobilenet-v3-small": listing("mobilenet_v3_small"),
}
(FOLDER / "expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
