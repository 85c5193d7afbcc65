"""torchvision's image classifiers, layer for layer, from the dimensions in their papers."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from published.attention_models import vit
from published.layers import Apply, Learned, Residual

Layers = list[nn.Module]
Activation = Callable[[], nn.Module]

RELU, RELU6, SWISH = (partial(kind, inplace=True) for kind in (nn.ReLU, nn.ReLU6, nn.Hardswish))

# Blocks in each stage.
VGG = {"11": (1, 1, 2, 2, 2), "13": (2,) * 5, "16": (2, 2, 3, 3, 3), "19": (2, 2, 4, 4, 4)}
RESNET = {
    "18": (2, 2, 2, 2),
    "34": (3, 4, 6, 3),
    "50": (3, 4, 6, 3),
    "101": (3, 4, 23, 3),
    "152": (3, 8, 36, 3),
}
# The first width, and the blocks of the third stage.
CONVNEXT = {"tiny": (96, 9), "small": (96, 27), "base": (128, 27), "large": (192, 27)}
# The width of a group, the blocks of each stage, and its width.
REGNET = {
    "x_400mf": (16, (1, 2, 7, 12), (32, 64, 160, 400)),
    "y_400mf": (8, (1, 3, 6, 6), (48, 104, 208, 440)),
    "x_32gf": (168, (2, 7, 13, 1), (336, 672, 1344, 2520)),
    "y_32gf": (232, (2, 5, 12, 1), (232, 696, 1392, 3712)),
}
# A stage is its expansion, kernel, width, stride and number of blocks.
MOBILENET_V2 = "1,3,16,1,1 6,3,24,2,2 6,3,32,2,3 6,3,64,2,4 6,3,96,1,3 6,3,160,2,3 6,3,320,1,1"
MNASNET = "1,3,16,1,1 3,3,24,2,3 3,5,40,2,3 6,5,80,2,3 6,3,96,1,2 6,5,192,2,4 6,3,320,1,1"
# A block is its inner width, kernel, width, stride, whether it is gated and whether it has swish.
MOBILENET_V3 = {
    "large": """16,3,16,1,0,0 64,3,24,2,0,0 72,3,24,1,0,0 72,5,40,2,1,0 120,5,40,1,1,0
        120,5,40,1,1,0 240,3,80,2,0,1 200,3,80,1,0,1 184,3,80,1,0,1 184,3,80,1,0,1 480,3,112,1,1,1
        672,3,112,1,1,1 672,5,160,2,1,1 960,5,160,1,1,1 960,5,160,1,1,1""",
    "small": """16,3,16,2,1,0 72,3,24,2,0,0 88,3,24,1,0,0 96,5,40,2,1,1 240,5,40,1,1,1
        240,5,40,1,1,1 120,5,48,1,1,1 144,5,48,1,1,1 288,5,96,2,1,1 576,5,96,1,1,1
        576,5,96,1,1,1""",
}


def vision_model(name: str, classes: int, pixels: int) -> nn.Module:
    families: dict[str, Callable[..., Layers]] = {
        r"vgg(1[1369])(_bn)?": _vgg,
        r"resnet(18|34|50|101|152)": _resnet,
        r"convnext_(tiny|small|base|large)": _convnext,
        r"regnet_([xy]_(?:400mf|32gf))": _regnet,
        r"mobilenet_v2": partial(_mobile, MOBILENET_V2, RELU6),
        r"mnasnet1_0": partial(_mobile, MNASNET, RELU),
        r"mobilenet_v3_(large|small)": _mobilenet_v3,
        r"vit_([blh])_(\d+)": lambda size, patch, classes: vit(size, int(patch), classes, pixels),
    }
    for pattern, build in families.items():
        if match := re.fullmatch(pattern, name):
            return nn.Sequential(*build(*match.groups(), classes))
    raise LookupError(f"no equivalent of torchvision's {name} is written")


class Gate(nn.Module):
    """Squeeze and excitation."""

    def __init__(self, width: int, squeezed: int, limit: Activation) -> None:
        super().__init__()
        narrow, widen = nn.Conv2d(width, squeezed, 1), nn.Conv2d(squeezed, width, 1)
        self.scale = nn.Sequential(nn.AdaptiveAvgPool2d(1), narrow, nn.ReLU(), widen, limit())

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = self.scale(hidden) * hidden
        return output


def _conv(
    inputs: int,
    outputs: int,
    kernel: int,
    stride: int = 1,
    groups: int = 1,
    then: Activation = RELU,
) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), then())


def _linear_conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Module:
    return _conv(inputs, outputs, kernel, stride, then=nn.Identity)


def _pool() -> Layers:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten()]


def _numbers(table: str) -> list[list[int]]:
    return [[int(number) for number in entry.split(",")] for entry in table.split()]


def _vgg(depth: str, normalised: str | None, classes: int) -> Layers:
    layers: Layers = []
    inputs = 3
    for count, width in zip(VGG[depth], (64, 128, 256, 512, 512), strict=True):
        for _ in range(count):
            norm = nn.BatchNorm2d(width) if normalised else nn.Identity()
            layers += [nn.Conv2d(inputs, width, 3, padding=1), norm, RELU()]
            inputs = width
        layers.append(nn.MaxPool2d(2))
    layers += [nn.AdaptiveAvgPool2d(7), nn.Flatten()]
    for inputs in (512 * 7 * 7, 4096):
        layers += [nn.Linear(inputs, 4096), RELU(), nn.Dropout()]
    return [*layers, nn.Linear(4096, classes)]


def _block(inputs: int, outputs: int, stride: int, *layers: nn.Module) -> Layers:
    same = inputs == outputs and stride == 1
    shortcut = None if same else _linear_conv(inputs, outputs, 1, stride)
    return [Residual(*layers, shortcut=shortcut), RELU()]


def _resnet(depth: str, classes: int) -> Layers:
    layers = [_conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)]
    inputs, bottleneck = 64, int(depth) >= 50
    for stage, count in enumerate(RESNET[depth]):
        inner = 64 << stage
        width = 4 * inner if bottleneck else inner
        for stride in [2 if stage else 1] + [1] * (count - 1):
            if bottleneck:
                path = [_conv(inputs, inner, 1), _conv(inner, inner, 3, stride)]
            else:
                path = [_conv(inputs, inner, 3, stride)]
            path.append(_linear_conv(inner, width, 1 if bottleneck else 3))
            layers += _block(inputs, width, stride, *path)
            inputs = width
    return [*layers, *_pool(), nn.Linear(inputs, classes)]


def _regnet(size: str, classes: int) -> Layers:
    group, counts, widths = REGNET[size]
    layers, inputs = [_conv(3, 32, 3, 2)], 32
    for count, width in zip(counts, widths, strict=True):
        for stride in [2] + [1] * (count - 1):
            path = [_conv(inputs, width, 1), _conv(width, width, 3, stride, width // group)]
            if size.startswith("y"):
                path.append(Gate(width, inputs // 4, nn.Sigmoid))
            layers += _block(inputs, width, stride, *path, _linear_conv(width, width))
            inputs = width
    return [*layers, *_pool(), nn.Linear(inputs, classes)]


def _inverted(
    inputs: int, inner: int, kernel: int, width: int, stride: int, then: Activation, gated: int = 0
) -> nn.Module:
    path = [] if inner == inputs else [_conv(inputs, inner, 1, then=then)]
    path.append(_conv(inner, inner, kernel, stride, inner, then))
    if gated:
        path.append(Gate(inner, (inner // 4 + 7) // 8 * 8, nn.Hardsigmoid))
    path.append(_linear_conv(inner, width))
    return Residual(*path) if inputs == width and stride == 1 else nn.Sequential(*path)


def _mobile(stages: str, then: Activation, classes: int) -> Layers:
    layers, inputs = [_conv(3, 32, 3, 2, then=then)], 32
    for expansion, kernel, width, first_stride, count in _numbers(stages):
        for stride in [first_stride] + [1] * (count - 1):
            layers.append(_inverted(inputs, inputs * expansion, kernel, width, stride, then))
            inputs = width
    layers += [_conv(inputs, 1280, 1, then=then), *_pool()]
    return [*layers, nn.Dropout(0.2), nn.Linear(1280, classes)]


def _mobilenet_v3(size: str, classes: int) -> Layers:
    layers, inputs = [_conv(3, 16, 3, 2, then=SWISH)], 16
    for inner, kernel, width, stride, gated, swish in _numbers(MOBILENET_V3[size]):
        then = SWISH if swish else RELU
        layers.append(_inverted(inputs, inner, kernel, width, stride, then, gated))
        inputs = width
    last = 1280 if size == "large" else 1024
    layers += [_conv(inputs, 6 * inputs, 1, then=SWISH), *_pool(), nn.Linear(6 * inputs, last)]
    return [*layers, SWISH(), nn.Dropout(0.2), nn.Linear(last, classes)]


def _convnext(size: str, classes: int) -> Layers:
    first, deepest = CONVNEXT[size]
    last, back = Apply(lambda x: x.permute(0, 2, 3, 1)), Apply(lambda x: x.permute(0, 3, 1, 2))
    drop_path = Apply(lambda x: x * x.new_ones(len(x), 1, 1, 1))
    layers: Layers = [nn.Conv2d(3, first, 4, 4), last, nn.LayerNorm(first), back]
    for stage, count in enumerate((3, 3, deepest, 3)):
        width = first << stage
        if stage:
            layers += [last, nn.LayerNorm(width // 2), back, nn.Conv2d(width // 2, width, 2, 2)]
        for _ in range(count):
            path: Layers = [nn.Conv2d(width, width, 7, padding=3, groups=width), last]
            path += [nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU()]
            path += [nn.Linear(4 * width, width), back, Learned(torch.mul, width, 1, 1)]
            layers.append(Residual(*path, drop_path))
    return [*layers, *_pool(), nn.LayerNorm(width), nn.Linear(width, classes)]
