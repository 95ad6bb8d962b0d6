"""Writes pytorch.json: what PyTorch gives, in double precision, for inputs and weights that follow from a formula.

Run it with `benches/run ../tests/reference/make.py`. tests/it/pytorch.rs has the same formulas.
"""

import json
import runpy
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent.parent / "benches"))
from side_by_side import cnn_tui  # noqa: E402
from supernet import OPERATIONS, Supernet  # noqa: E402

BATCH, CLASSES = 19, 5
SGD = {"optimizer": "sgd", "lr": "0.05", "weight_decay": "0.01", "steps": "1"}
SMOOTH = {"weight_decay": "0.1", "steps": "6", "lr": "0.002"}
CASES = [
    ("mini-resnet", [3, 9, 11], {"n": "1", **SGD}),
    ("mini-resnet", [1, 8, 8], {"n": "1", "bn": "false", "shortcut": "pad", **SGD}),
    ("cifar-resnet", [3, 16, 16], {"n": "1", **SGD}),
    ("alexnet", [3, 21, 21], {"two_gpu": "true", **SGD}),
    ("inception-module", [3, 7, 7], SGD),
    ("mobilenet-v3-small", [3, 24, 24], SGD),
    ("efficientnet-v2-s", [3, 24, 24], SGD),
    ("shufflenet-v1", [3, 16, 16], SGD),
    ("shufflenet-v2", [3, 16, 16], SGD),
    ("dense-block", [4, 6, 6], SGD),
    ("nasnet-mini", [1, 11, 11], {"genotype": "amoebanet", "cells": "2", **SGD}),
    ("convnext-tiny", [3, 16, 16], SGD),
    ("tests/reference/rare-layers.yaml", [3, 10, 12], SGD),
    ("lenet5", [1, 32, 32], {"optimizer": "sgd", **SMOOTH, "lr": "0.05", "clip": "0.5"}),
    ("lenet5", [1, 32, 32], {"optimizer": "adam", **SMOOTH}),
    ("lenet5", [1, 32, 32], {"optimizer": "adamw", **SMOOTH, "weight_decay": "2", "schedule": "cosine"}),
]
SETTINGS = {"optimizer", "lr", "weight_decay", "steps", "clip", "schedule"}


def noise(shape, key):
    """Values from -1 to 1."""
    index = torch.arange(torch.Size(shape).numel())
    return (((index * index * 7919 + index * 104729 + key * 1299709) % 1000003).double() / 500001 - 1).view(shape)


def start(name, parameter, key):
    values = noise(parameter.shape, key)
    if parameter.dim() > 1:
        return values * (6 / parameter[0].numel()) ** 0.5
    return 0.2 * values + (1 if name.endswith("weight") else 0)


def batch(shape):
    return noise([BATCH, *shape], 0).float().double(), torch.arange(BATCH) % CLASSES


def exported(model, shape, settings):
    knobs = [f"--set={key}={value}" for key, value in settings.items() if key not in SETTINGS]
    options = [*knobs, f"--set=classes={CLASSES}", "--set=dropout=false", "--input=" + "x".join(map(str, shape))]
    with tempfile.TemporaryDirectory() as folder:
        cnn_tui("train", model, *options, "--steps=0", f"--save={folder}/w.safetensors")
        cnn_tui("export", f"{folder}/w.safetensors", "-o", f"{folder}/net.py")
        return runpy.run_path(f"{folder}/net.py")["Net"]().double()


def trained(model, shape, settings):
    net = exported(model, shape, settings)
    for key, (name, parameter) in enumerate(net.named_parameters(), 1):
        parameter.data = start(name, parameter, key).float().double()
    before = {name: tensor.clone() for name, tensor in net.state_dict().items() if tensor.is_floating_point()}
    build = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[settings["optimizer"]]
    momentum = {"momentum": 0.9} if settings["optimizer"] == "sgd" else {}
    optimizer = build(net.parameters(), float(settings["lr"]), weight_decay=float(settings["weight_decay"]), **momentum)
    steps, (images, labels), losses = int(settings["steps"]), batch(shape), []
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps if "schedule" in settings else 10**9)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(images), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), float(settings.get("clip", "inf")))
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    # Each tensor's move is stored as its length and its part along one direction, in the order of the layers.
    moves = [net.state_dict()[name] - tensor for name, tensor in before.items()]
    sketches = [[float(f"{x:.5g}") for x in (move.norm(), (move * noise(move.shape, 7)).sum())] for move in moves]
    return {"model": model, "input": shape, "set": settings, "losses": losses, "moves": sketches}


def architecture_gradient():
    net = Supernet(channels=2, cells=2, nodes=2, classes=CLASSES).double()
    for key, (name, parameter) in enumerate(((n, p) for n, p in net.named_parameters() if p.dim() > 1), 1):
        parameter.data = start(name, parameter, key).float().double()
    nn.init.zeros_(net.head.bias)
    logits = noise([2, net.edges, OPERATIONS], 99).requires_grad_()
    images, labels = batch([1, 9, 9])
    loss = nn.functional.cross_entropy(net(images, logits), labels)
    loss.backward()
    return {"loss": loss.item(), "gradient": [float(f"{x:.6g}") for x in logits.grad.flatten()]}


if __name__ == "__main__":
    cases = ",\n".join(json.dumps(trained(*case), separators=(",", ":")) for case in CASES)
    (HERE / "pytorch.json").write_text(f'{{"cases":[\n{cases}\n],\n"search":{json.dumps(architecture_gradient())}}}\n')
