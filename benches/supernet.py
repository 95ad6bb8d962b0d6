"""First-order DARTS in plain PyTorch, on the nasnet-mini skeleton, timed beside `cnn-tui search`.

The tests' stored gradient of the architecture weights comes from this network too.
"""

import argparse
import json
import statistics
import time

import torch
from side_by_side import cnn_tui
from torch import Tensor, nn

OPERATIONS = 8


def norm(channels: int) -> nn.Module:
    return nn.BatchNorm2d(channels, affine=False)


def separable(channels: int, kernel: int, stride: int, dilation: int = 1) -> list[nn.Module]:
    padding = dilation * (kernel // 2)
    depthwise = nn.Conv2d(channels, channels, kernel, stride, padding, dilation, channels, bias=False)
    return [nn.ReLU(), depthwise, nn.Conv2d(channels, channels, 1, bias=False), norm(channels)]


class Halve(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.even, self.odd = (nn.Conv2d(inputs, outputs // 2, 1, 2, bias=False) for _ in range(2))
        self.norm = norm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = x.relu()
        return self.norm(torch.cat([self.even(x), self.odd(nn.functional.pad(x, (-1, 1, -1, 1)))], dim=1))


def operations(channels: int, stride: int) -> nn.ModuleList:
    """Every operation but `none`, in the order of the preset's."""
    return nn.ModuleList(
        [
            nn.Identity() if stride == 1 else Halve(channels, channels),
            nn.Sequential(nn.MaxPool2d(3, stride, 1), norm(channels)),
            nn.Sequential(nn.AvgPool2d(3, stride, 1, count_include_pad=False), norm(channels)),
            *[nn.Sequential(*separable(channels, k, stride), *separable(channels, k, 1)) for k in (3, 5)],
            *[nn.Sequential(*separable(channels, k, stride, 2)) for k in (3, 5)],
        ]
    )


class Cell(nn.Module):
    def __init__(self, inputs: list[int], channels: int, nodes: int, reduces: bool, after_reduction: bool) -> None:
        super().__init__()

        def widen(width: int) -> nn.Module:
            return nn.Sequential(nn.ReLU(), nn.Conv2d(width, channels, 1, bias=False), norm(channels))

        self.first = Halve(inputs[0], channels) if after_reduction else widen(inputs[0])
        self.second = widen(inputs[1])
        states = [state for node in range(nodes) for state in range(2 + node)]
        self.edges = nn.ModuleList(operations(channels, 2 if reduces and state < 2 else 1) for state in states)
        self.nodes, self.reduces = nodes, reduces

    def forward(self, older: Tensor, newer: Tensor, weights: Tensor) -> Tensor:
        states, edges = [self.first(older), self.second(newer)], zip(self.edges, weights, strict=True)
        for _ in range(self.nodes):
            incoming = zip(states, edges, strict=False)
            terms = [w * op(x) for x, (ops, row) in incoming for op, w in zip(ops.children(), row[1:], strict=True)]
            states.append(sum(terms[1:], terms[0]))
        return torch.cat(states[2:], dim=1)


class Supernet(nn.Module):
    def __init__(self, channels: int = 4, cells: int = 4, nodes: int = 4, classes: int = 10) -> None:
        super().__init__()
        widths = [2 * channels] * 2
        self.stem = nn.Sequential(nn.Conv2d(1, widths[0], 3, padding=1, bias=False), nn.BatchNorm2d(widths[0]))
        self.cells = nn.ModuleList()
        for index in range(cells):
            channels *= 2 if index in (0, 2) else 1
            self.cells.append(Cell(widths[-2:], channels, nodes, index in (0, 2), index in (1, 3)))
            widths.append(nodes * channels)
        self.head = nn.Linear(widths[-1], classes)
        self.edges = sum(range(2, 2 + nodes))

    def forward(self, x: Tensor, logits: Tensor) -> Tensor:
        """`logits` has a table for the normal cell and one for the reduction cell."""
        older = newer = self.stem(x)
        for cell in self.cells:
            older, newer = newer, cell(older, newer, logits[int(bool(cell.reduces))].softmax(dim=1))
        return self.head(newer.mean(dim=(2, 3)))


def pytorch(batch: int, layout: torch.memory_format, device: str) -> float:
    net = Supernet()
    for parameter in net.to(device).parameters():
        parameter.data = parameter.data.contiguous(memory_format=layout) if parameter.dim() == 4 else parameter.data
    logits = torch.zeros(2, net.edges, OPERATIONS, device=device, requires_grad=True)
    learners = [
        (torch.optim.Adam([logits], 3e-3, betas=(0.5, 0.999), weight_decay=1e-3, fused=True), [logits]),
        (torch.optim.SGD(net.parameters(), 0.1, momentum=0.9, weight_decay=3e-4, fused=True), list(net.parameters())),
    ]
    times = []
    for _ in range(5):
        began = time.perf_counter()
        for optimizer, parameters in learners:
            images = torch.randn(batch, 1, 28, 28, device=device).contiguous(memory_format=layout)
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(net(images, logits), torch.arange(batch, device=device) % 10)
            loss.backward(inputs=parameters)
            nn.utils.clip_grad_norm_(parameters, 5)
            optimizer.step()
            loss.item()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    print("| Network | Batch | Threads | cnn-tui, ms | PyTorch, ms | Ratio |\n|---|--:|--:|--:|--:|--:|")
    for threads in args.threads:
        torch.set_num_threads(threads)
        theirs = min(
            pytorch(args.batch, layout, args.device) for layout in (torch.contiguous_format, torch.channels_last)
        )
        options = [f"--batch={args.batch}", f"--threads={threads}", f"--device={args.device}", "--steps=30"]
        mine = json.loads(cnn_tui("search", *options, "--format=json"))["runs"][0]["seconds"] / 30
        print(f"| supernet | {args.batch} | {threads} | {mine * 1e3:.1f} | {theirs * 1e3:.1f} | {theirs / mine:.1f}× |")


if __name__ == "__main__":
    main()
