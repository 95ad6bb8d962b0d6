"""Times ten epochs of a new head on a frozen ResNet-18, from JPEG files to the last validation, beside PyTorch.

PyTorch runs the usual loop of transfer learning: an ImageFolder behind a DataLoader, a backbone that takes no
gradients, and a validation after each epoch. Its time leaves out Python's start and imports; ours is the whole command.
Run it on an idle machine, through benches/run.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch
from side_by_side import cnn_tui
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

CLASSES = 5
BATCH = 32
RATE = 0.01


def write_photos(folder: Path, count: int) -> None:
    """Smooth noise at the size of ImageNet's photos, with a tint for each class."""
    tints = torch.rand(CLASSES, 3, 1, 1, generator=torch.Generator().manual_seed(0))
    for nth in range(count):
        noise = nn.functional.interpolate(torch.rand(1, 3, 48, 64), (375, 500), mode="bilinear")[0]
        path = folder / f"class{nth % CLASSES}" / f"{nth}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        transforms.ToPILImage()((noise + tints[nth % CLASSES]) / 2).save(path, quality=90)


def write_weights(path: Path) -> None:
    """Random ones take as long as trained ones, once their running statistics have settled."""
    net = models.resnet18()
    with torch.no_grad():
        for _ in range(20):
            net(torch.randn(4, 3, 64, 64))
    torch.save(net.state_dict(), path)


def theirs(folder: Path, options: argparse.Namespace) -> float:
    """Gives the last validation accuracy."""
    net = models.resnet18()
    net.load_state_dict(torch.load(folder / "weights.pth"))
    net.requires_grad_(False).eval()
    net.fc = nn.Linear(net.fc.in_features, CLASSES)
    optimizer = torch.optim.Adam(net.fc.parameters(), RATE)
    fit = [transforms.Resize(round(options.size / 0.875)), transforms.CenterCrop(options.size), transforms.ToTensor()]
    prepare = transforms.Compose([*fit, transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])])
    train, validation = (
        DataLoader(datasets.ImageFolder(folder / part, prepare), BATCH, shuffle=True, num_workers=options.workers)
        for part in ["train", "val"]
    )
    right = 0
    for _ in range(options.epochs):
        for images, labels in train:
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(images), labels).backward()
            optimizer.step()
        with torch.no_grad():
            right = sum(int((net(images).argmax(1) == labels).sum()) for images, labels in validation)
    return right / len(validation.dataset)


def ours(folder: Path, options: argparse.Namespace) -> float:
    words = {"weights": folder / "weights.pth", "data": folder, "input": f"3x{options.size}x{options.size}"}
    words |= {"freeze": "backbone", "epochs": options.epochs, "batch": BATCH, "optimizer": "adam", "lr": RATE}
    words |= {"threads": options.threads, "device": "cpu", "out": folder / ".run", "format": "json"}
    result = cnn_tui("train", "resnet18", *[f"--{key}={value}" for key, value in words.items()])
    return float(json.loads(result)["runs"][0]["val_accuracy"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=500, help="to train on; a fifth as many validate")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--workers", type=int, default=2, help="the processes of PyTorch's loader")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_photos(folder / "train", options.photos)
        write_photos(folder / "val", options.photos // 5)
        write_weights(folder / "weights.pth")
        seconds = []
        for label, train in [("cnn-tui", ours), ("PyTorch", theirs)]:
            began = time.perf_counter()
            accuracy = train(folder, options)
            seconds.append(time.perf_counter() - began)
            print(f"{label:8} {seconds[-1]:6.1f} s, validation accuracy {accuracy:.2f}", flush=True)
    print(f"{seconds[1] / seconds[0]:.1f} times as fast")


if __name__ == "__main__":
    main()
