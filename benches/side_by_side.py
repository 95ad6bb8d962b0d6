"""Times one training step of cnn-tui beside PyTorch, on the same network, batch, optimizer and threads.

PyTorch runs the network that `cnn-tui export` writes, with in-place activations, its fused SGD and the faster of its
two memory layouts. On a GPU it also gets TF32, cuDNN's fastest kernels, and the whole step as one CUDA graph.
Run it on an idle machine, through benches/run.
"""

import argparse
import csv
import json
import os
import runpy
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch
from torch import nn

BINARY = os.environ.get("CNN_TUI", "target/release/cnn-tui")
RATE = 0.001
USUAL = [
    "mini-resnet --set n=3",
    "mini-resnet",
    "lenet5",
    "tiny-cnn",
    "tiny-cnn --set mode=separable",
    "tiny-cnn --set mode=inverted",
    "cifar-resnet",
]


@dataclass(frozen=True)
class Case:
    model: list[str]
    batch: int
    threads: int
    device: str
    seconds: float


def cnn_tui(*words: str) -> str:
    return subprocess.run([BINARY, *words], capture_output=True, text=True, check=True).stdout


def ours(case: Case, their_step: float) -> float:
    """The median step, from drawing the batch to the update, in seconds."""
    with tempfile.TemporaryDirectory() as folder:
        steps = max(3, int(2 * case.seconds / their_step))
        options = {"batch": case.batch, "threads": case.threads, "device": case.device, "steps": steps}
        options |= {"optimizer": "sgd", "lr": RATE, "eval-every": 0, "curves": f"{folder}/curves.csv"}
        cnn_tui("train", *case.model, *[f"--{key}={value}" for key, value in options.items()])
        ends = [float(row["seconds"]) for row in csv.DictReader(Path(folder, "curves.csv").read_text().splitlines())]
    return statistics.median(end - start for start, end in pairwise(ends))


def peer(case: Case) -> tuple[nn.Module, list[int], int]:
    """The exported network, its input shape and its number of classes."""
    summary = json.loads(cnn_tui("summary", *case.model, "--format", "json"))
    with tempfile.TemporaryDirectory() as folder:
        cnn_tui("export", *case.model, "-o", f"{folder}/net.py")
        net = runpy.run_path(f"{folder}/net.py")["Net"]()
    if len(summary["output"]) > 1:
        net = nn.Sequential(net, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(summary["output"][0], 8))
    # A cell's ReLU reads a state that others still need, so it cannot work in place.
    if not any(layer["name"].startswith("cells.") for layer in summary["layers"]):
        for module in net.modules():
            if isinstance(module, nn.ReLU | nn.ReLU6 | nn.SiLU | nn.Hardswish):
                module.inplace = True
    return net, summary["input"], min(8, summary["output"][0])


def as_graph(step: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """Records a step, so that repeating it costs one launch."""
    # cuDNN picks its kernels, and SGD makes its state, in steps that must come first and on another stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        loss = step()

    def replay() -> torch.Tensor:
        graph.replay()
        return loss

    return replay


def pytorch(case: Case, layout: torch.memory_format) -> float:
    net, shape, classes = peer(case)
    net = net.to(case.device).to(memory_format=layout)
    images = torch.randn(4 * case.batch, *shape, device=case.device)
    labels = torch.arange(len(images), device=case.device) % classes
    optimizer = torch.optim.SGD(net.parameters(), RATE, momentum=0.9, fused=True)

    def eager() -> torch.Tensor:
        rows = torch.randint(len(images), (case.batch,), device=case.device)
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(net(images[rows].contiguous(memory_format=layout)), labels[rows])
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = eager if case.device == "cpu" else as_graph(eager)
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < case.seconds:
        began = time.perf_counter()
        step().item()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=USUAL, help="each a model with its options, as one word")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each side")
    args = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cuda.matmul.allow_tf32 = True
    print("| Network | Batch | Threads | cnn-tui, ms | PyTorch, ms | Ratio |\n|---|--:|--:|--:|--:|--:|")
    for model in args.models:
        for threads in args.threads:
            torch.set_num_threads(threads)
            form = [] if "--full" in model else ["--mini"]
            case = Case(model.split() + form, args.batch, threads, args.device, args.seconds)
            theirs = min(pytorch(case, layout) for layout in (torch.contiguous_format, torch.channels_last))
            mine = ours(case, theirs)
            figures = f"{mine * 1e3:.2f} | {theirs * 1e3:.2f} | {theirs / mine:.1f}×"
            print(f"| `{model}` | {args.batch} | {threads} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
