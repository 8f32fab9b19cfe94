"""The built-in layers for images. Each builder also returns the shape [C, H, W] of their output."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

NATURE_CONVOLUTIONS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
RESNET_CHANNELS = (16, 32, 32)
_POOLED_SIDE = 6

Made = tuple[nn.Sequential, tuple[int, ...]]


def plain(shape: Sequence[int], convolutions: Sequence[tuple[int, int, int]]) -> Made:
    """Builds convolutions with ReLUs, as in the Nature network (Mnih et al., 2015)."""
    channels, *sides = shape
    layers: list[nn.Module] = []
    for width, kernel, stride in convolutions:
        layers += [for_relu(nn.Conv2d(channels, width, kernel, stride)), nn.ReLU(True)]
        channels, sides = width, [(side - kernel) // stride + 1 for side in sides]
    return _channels_last(layers), (channels, *sides)


class OfMotion(nn.Conv2d):
    """A first layer that sees the changes between a stack's frames, and then the newest frame.

    The static background then enters only once, and does not drown the gradient of what moves.
    The differencing is applied to the weights, which is equivalent and cheaper than to the pixels.
    """

    mixture: Tensor

    def __init__(self, plain: nn.Conv2d, stack: int, gain: float) -> None:
        sizes = (plain.kernel_size[0], plain.stride[0], int(plain.padding[0]))
        super().__init__(plain.in_channels, plain.out_channels, *sizes)
        self.weight, self.bias = plain.weight, plain.bias
        frames = torch.eye(stack)
        frames = torch.cat([gain * frames.diff(dim=0), frames[-1:]])
        mixture = torch.kron(frames, torch.eye(self.in_channels // stack))
        self.register_buffer("mixture", mixture, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        weight = (self.weight.permute(0, 2, 3, 1) @ self.mixture).permute(0, 3, 1, 2)
        return self._conv_forward(x, weight, self.bias)


class CosinePooling(nn.Module):
    """Pools [B, C, H, W] to the K x K lowest frequencies of each channel's cosine transform.

    These change smoothly as an object moves, whereas in a flattened map it moves to other inputs.
    """

    down: Tensor
    across: Tensor

    def __init__(self, sides: Sequence[int], waves: int) -> None:
        super().__init__()
        for name, side in zip(("down", "across"), sides, strict=True):
            angles = torch.arange(waves)[:, None] * (torch.arange(side) + 0.5) * (torch.pi / side)
            self.register_buffer(name, angles.cos() / side**0.5, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        _, channels, _, width = x.shape
        rows = self.down @ x.permute(0, 2, 3, 1).flatten(2)
        return (self.across @ rows.unflatten(2, (width, channels))).permute(0, 3, 1, 2)


def can_fold(layer: nn.Conv2d, images: Tensor) -> bool:
    sides, stride = (layer.kernel_size[0], *images.shape[1:3]), layer.stride[0]
    return stride > 1 and not any(side % stride for side in sides)


def fold(layer: nn.Conv2d, images: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Rewrites a strided first convolution for matrix units, by space-to-depth.

    It returns the [B, H, W, C] images with each stride x stride square moved into the channels, and
    a function that gives the layer's result from them. AMX and a GPU's matrix units want 32
    channels or more, and a stack of frames has 4.
    """
    stride = layer.stride[0]
    weight = _squares_to_channels(layer.weight.permute(0, 2, 3, 1), stride).permute(0, 3, 1, 2)
    images = _squares_to_channels(images, stride)
    return images, lambda x: nn.functional.conv2d(x, weight, layer.bias)


def _squares_to_channels(x: Tensor, side: int) -> Tensor:
    batch, height, width, _ = x.shape
    dtype, x = x.dtype, x.reshape(batch, height // side, side, width // side, -1)
    if dtype == torch.uint8 and x.shape[-1] % 16 == 0:
        x = x.view(torch.complex128)  # only to move 16 bytes at a time
    x = x.transpose(2, 3).contiguous().view(batch, height // side, width // side, -1)
    return x if x.dtype == dtype else x.view(dtype)


def least_side(convolutions: Sequence[tuple[int, int, int]]) -> int:
    """Returns the smallest image side that these layers accept."""
    side = 1
    for _, kernel, stride in reversed(convolutions):
        side = (side - 1) * stride + kernel
    return side


def padding_for(side: int, layers: Sequence[tuple[int, int, int]]) -> int:
    """Returns the fewest pixels to add to an image's side so that the strides reach its last pixel.

    The layers then see every pixel, unless a kernel is smaller than its stride.
    """
    least, stride = least_side(layers), math.prod(stride for _, _, stride in layers)
    return max(least - side, (least - side) % stride)


def resnet(shape: Sequence[int], *, wide: bool = False) -> Made:
    """Builds IMPALA's large network (Espeholt et al., 2018, figure 3).

    A `wide` one is that of Beyond the Rainbow (Clark et al., 2024): it has twice the channels,
    spectral norm in its residual blocks, and is max-pooled to at most 6x6 at the end.
    """
    channels, *sides = shape
    layers: list[nn.Module] = []
    kind = _SpectralConvolution if wide else nn.Conv2d
    for width in (each * (1 + wide) for each in RESNET_CHANNELS):
        layers += [nn.Conv2d(channels, width, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
        layers += [_Residual(width, kind), _Residual(width, kind)]
        channels, sides = width, [(side + 1) // 2 for side in sides]
    layers.append(nn.ReLU())
    while wide and max(sides) > _POOLED_SIDE:  # from 11x11, this is adaptive max-pooling
        layers.append(nn.MaxPool2d(3, 2, padding=1))
        sides = [(side + 1) // 2 for side in sides]
    return _channels_last(layers), (channels, *sides)


class _Residual(nn.Module):
    def __init__(self, channels: int, kind: type[nn.Conv2d]) -> None:
        super().__init__()
        self.first = kind(channels, channels, 3, padding=1)
        self.second = kind(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu())


class _SpectralConvolution(nn.Conv2d):
    """Divides its weights by their largest singular value (Miyato et al., 2018).

    Each training pass makes one step of the power iteration that finds the singular vector.
    """

    singular_vector: Tensor

    def __init__(self, inputs: int, outputs: int, kernel: int, padding: int) -> None:
        super().__init__(inputs, outputs, kernel, padding=padding)
        vectors = torch.linalg.svd(self.weight.detach().flatten(1), full_matrices=False).U
        self.register_buffer("singular_vector", vectors[:, 0].clone())

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            matrix = self.weight.permute(0, 2, 3, 1).flatten(1)
            if self.training and torch.is_grad_enabled():
                stepped = matrix.detach() @ (self.singular_vector @ matrix.detach())
                self.singular_vector.copy_(nn.functional.normalize(stepped, dim=0))
            weight = self.weight / (self.singular_vector.clone() @ matrix).norm()
        return self._conv_forward(x, weight, self.bias)


def for_relu(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def _channels_last(layers: list[nn.Module]) -> nn.Sequential:
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
