"""Convolution, pooling, resampling and normalising layers."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.training import Example, Then


def _classifier() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 32, 7, stride=2, padding=3), nn.BatchNorm2d(32), nn.ReLU(inplace=True)),
        nn.MaxPool2d(3, stride=2, padding=1),
        *(nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.Hardswish(), nn.Dropout2d(0.2)),
        *(nn.Conv2d(32, 64, 1), nn.ReLU6(), nn.AvgPool2d(2)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)),
    )


def _generator() -> nn.Module:
    return nn.Sequential(
        *(nn.ReflectionPad2d(1), nn.Conv2d(3, 32, 3, stride=2), nn.InstanceNorm2d(32)),
        *(nn.LeakyReLU(0.2), nn.PixelUnshuffle(2), nn.ConvTranspose2d(128, 32, 4, 2, 1)),
        *(nn.GroupNorm(8, 32), nn.SiLU(), nn.PixelShuffle(2), nn.PReLU()),
        *(nn.Upsample(scale_factor=0.5, mode="bilinear"), nn.Upsample(scale_factor=2), nn.Tanh()),
    )


def _for_sound() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv1d(32, 64, 3, padding=1), nn.GLU(dim=1), nn.BatchNorm1d(32), nn.MaxPool1d(2)),
        *(nn.ConvTranspose1d(32, 16, 4, stride=2), nn.ELU(), nn.AvgPool1d(2), nn.Softplus()),
    )


def _warped(images: Tensor) -> Tensor:
    transform = torch.eye(2, 3).repeat(len(images), 1, 1)
    grid = F.affine_grid(transform, list(images.shape), align_corners=False)
    return F.unfold(F.grid_sample(images, grid, align_corners=False), 3, padding=1)


def examples() -> list[Example]:
    images, labels = torch.randn(4, 3, 64, 64), torch.randint(10, (4,))
    loss = functools.partial(F.cross_entropy, target=labels, label_smoothing=0.1)
    with_momentum = functools.partial(torch.optim.SGD, momentum=0.9, weight_decay=5e-4)
    channels_last = images.contiguous(memory_format=torch.channels_last)
    for_volumes = nn.Sequential(nn.Conv3d(8, 16, 3, padding=1), nn.Mish(), nn.MaxPool3d(2))
    return [
        Example(_classifier(), (images,), loss, with_momentum),
        Example(_classifier(), (channels_last,), loss, torch.optim.SGD),
        Example(_generator(), (images,)),
        Example(_for_sound(), (torch.randn(16, 32, 256),)),
        Example(for_volumes, (torch.randn(2, 8, 8, 16, 16),)),
        Example(Then(64, _warped), (images,)),
    ]
