"""The layers that PyTorch has no module for. An export copies those that it uses."""

import math

import torch
from torch import Tensor, nn


class ChannelShuffle(nn.Module):
    """Deals the channels of each group out to all the groups."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.groups, -1)).transpose(1, 2).flatten(1, 2)


class ChannelSlice(nn.Module):
    """Keeps the channels from start up to stop."""

    def __init__(self, start: int, stop: int) -> None:
        super().__init__()
        self.start, self.stop = start, stop

    def forward(self, x: Tensor) -> Tensor:
        return x[:, self.start : self.stop]


class StochasticDepth(nn.Module):
    """While training, drops each sample's whole branch with probability p."""

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        mask = x.new_ones(x.shape[0], *[1] * (x.dim() - 1))
        return x * nn.functional.dropout(mask, self.p, self.training)


class LayerScale(nn.Module):
    """Learns a factor for each channel, a shift, or both."""

    def __init__(self, channels: int, init: float = 1.0, weight: bool = True, bias: bool = False) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), init)) if weight else None
        self.bias = nn.Parameter(torch.zeros(channels)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        shape = (-1, *[1] * (x.dim() - 2))
        if self.weight is not None:
            x = x * self.weight.view(shape)
        return x if self.bias is None else x + self.bias.view(shape)


class LayerNorm2d(LayerScale):
    """Standardises the channels of each pixel."""

    def __init__(self, channels: int, eps: float = 1e-5, weight: bool = True, bias: bool = True) -> None:
        super().__init__(channels, 1.0, weight, bias)
        self.channels, self.eps = channels, eps

    def forward(self, x: Tensor) -> Tensor:
        x = nn.functional.layer_norm(x.movedim(1, -1), (self.channels,), self.weight, self.bias, self.eps)
        return x.movedim(-1, 1)


class PartialGroupNorm(LayerScale):
    """A group norm without its factors, or without its shifts."""

    def __init__(self, groups: int, channels: int, eps: float = 1e-5, weight: bool = True, bias: bool = True) -> None:
        super().__init__(channels, 1.0, weight, bias)
        self.groups, self.eps = groups, eps

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(nn.functional.group_norm(x, self.groups, eps=self.eps))


class StandardisedConv2d(nn.Conv2d):
    """Gives each filter a mean of 0 and a deviation of gain before it is used."""

    def __init__(self, *args: int, gain: float = 1.0, eps: float = 1e-5, **options: int) -> None:
        super().__init__(*args, **options)
        self.gain, self.eps = gain, eps

    def forward(self, x: Tensor) -> Tensor:
        filters = self.gain * nn.functional.layer_norm(self.weight, self.weight.shape[1:], eps=self.eps)
        return self._conv_forward(x, filters, self.bias)


class Channelwise(nn.Module):
    """Works on sets of size channels that lie spacing apart; by default, on one set of them all."""

    def __init__(self, kind: str, size: int = 0, spacing: int = 1) -> None:
        super().__init__()
        self.kind, self.size, self.spacing = kind, size, spacing

    def forward(self, x: Tensor) -> Tensor:
        if self.kind == "repeat":
            return x.unflatten(1, (-1, 1, self.spacing)).repeat_interleave(self.size, 2).flatten(1, 3)
        sets = x.unflatten(1, (-1, self.size or x.shape[1], self.spacing))
        return getattr(torch, self.kind)(sets, 2).flatten(1, 3 if self.kind == "softmax" else 2)


class BlurPool(nn.Module):
    """Averages with a binomial filter, so that a stride does not alias."""

    def __init__(self, kernel_size: int | tuple[int, int], stride: int | tuple[int, int], padding: int = 0) -> None:
        super().__init__()
        self.stride, self.padding = stride, padding
        sides = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        rows, columns = (torch.tensor([math.comb(n - 1, k) / 2 ** (n - 1) for k in range(n)]) for n in sides)
        self.register_buffer("filter", rows.outer(columns), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        filters = self.filter.expand(x.shape[1], 1, -1, -1)
        return nn.functional.conv2d(x, filters, None, self.stride, self.padding, groups=x.shape[1])


class Reshape(nn.Module):
    """Views a sample as axes, puts those in order, and views the result as shape."""

    def __init__(self, shape: list[int], axes: list[int] | None = None, order: list[int] | None = None) -> None:
        super().__init__()
        self.shape, self.axes, self.order = shape, axes, order

    def forward(self, x: Tensor) -> Tensor:
        if self.axes and self.order:
            x = x.reshape(-1, *self.axes).permute(0, *[axis + 1 for axis in self.order])
        return x.reshape(-1, *self.shape)


class Clamp(nn.Module):
    """Keeps each value within fixed bounds."""

    def __init__(self, min: float | None = None, max: float | None = None) -> None:
        super().__init__()
        self.min, self.max = min, max

    def forward(self, x: Tensor) -> Tensor:
        return x.clamp(self.min, self.max)


class Rescale(nn.Module):
    """Multiplies and adds by fixed numbers."""

    def __init__(self, scale: float = 1.0, shift: float = 0.0) -> None:
        super().__init__()
        self.scale, self.shift = scale, shift

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift


class Power(nn.Module):
    """Raises each value to a fixed power. At zero it passes no gradient back, where a root's would be infinite."""

    def __init__(self, exponent: float) -> None:
        super().__init__()
        self.exponent = exponent

    def forward(self, x: Tensor) -> Tensor:
        return torch.where(x == 0, x.detach(), x) ** self.exponent
