"""DRI's conditional GAN, which turns an image into others of its class."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.utils.training import evaluating

NOISE, NOISE_CHANNELS = 100, (8, 4, 2)  # the channels that it takes in the three coarsest levels of the decoder
SLOPE, DROPOUT = 0.2, 0.5
BATCH_SIZE, CRITIC_STEPS = 32, 5

Norm = Callable[[int], nn.Module]


def layer(inputs: int, outputs: int, norm: Norm, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.LeakyReLU(SLOPE), norm(outputs))


class DenseBlock(nn.Module):
    """Layers that each see the input and all earlier layers' outputs. The last has the stride, and dropout."""

    def __init__(self, inputs: int, width: int, depth: int, norm: Norm, stride: int = 1) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer(inputs + before * width, width, norm) for before in range(depth - 1))
        self.last = nn.Sequential(layer(inputs + (depth - 1) * width, width, norm, stride), nn.Dropout(DROPOUT))

    def forward(self, x: Tensor) -> Tensor:
        for inner in self.layers:
            x = torch.cat([x, inner(x)], 1)
        return self.last(x)


def encoder(channels: int, widths: Sequence[int], depth: int, norm: Norm) -> nn.Sequential:
    """One layer and then dense blocks, each of which halves the image."""
    blocks = (DenseBlock(inputs, width, depth, norm, stride=2) for inputs, width in pairwise(widths))
    return nn.Sequential(layer(channels, widths[0], norm, stride=2), *blocks)


class Generator(nn.Module):
    """A U-Net from an image in [-1, 1] and noise to another image."""

    def __init__(self, widths: Sequence[int], size: Sequence[int], channels: int = 3) -> None:
        super().__init__()
        self.encoder = encoder(channels, widths, 3, nn.BatchNorm2d)
        self.projections, self.decoder, below = nn.ModuleList(), nn.ModuleList(), 0
        for level, noise_channels in zip(range(len(widths), 0, -1), (*NOISE_CHANNELS, 0), strict=True):
            rows, columns = (-(-side // 2**level) for side in size)
            if noise_channels:
                self.projections.append(nn.Linear(NOISE, noise_channels * rows * columns))
            width = widths[level - 1]
            self.decoder.append(DenseBlock(below + width + noise_channels, width, 3, nn.BatchNorm2d))
            below = width
        self.output = nn.Sequential(layer(below, below, nn.BatchNorm2d), nn.Conv2d(below, channels, 3, 1, 1), nn.Tanh())

    def forward(self, x: Tensor) -> Tensor:
        noise, maps = torch.randn(len(x), NOISE, device=x.device), [x]
        for block in self.encoder:
            maps.append(block(maps[-1]))
        from_below: list[Tensor] = []
        for level, block in enumerate(self.decoder):
            parts = [*from_below, maps.pop()]
            if level < len(self.projections):
                parts.append(self.projections[level](noise).view(len(x), -1, *parts[-1].shape[2:]))
            from_below = [F.interpolate(block(torch.cat(parts, 1)), maps[-1].shape[2:])]
        return self.output(from_below[0])


class Critic(nn.Module):
    """A score for how well a second image passes as one of the first's class. No sample affects another's score."""

    def __init__(self, widths: Sequence[int], channels: int = 3) -> None:
        super().__init__()
        self.encoder = encoder(2 * channels, widths, 5, lambda width: nn.GroupNorm(1, width))  # LayerNorm over a map
        hidden = 8 * widths[-1]
        self.score = nn.Sequential(nn.Linear(widths[-1], hidden), nn.LeakyReLU(SLOPE), nn.Linear(hidden, 1))

    def forward(self, source: Tensor, other: Tensor) -> Tensor:
        return self.score(self.encoder(torch.cat([source, other], 1).contiguous()).mean((2, 3)))[:, 0]


class Imagination(nn.Module):
    """A Wasserstein GAN with gradient penalty, which keeps training from task to task. Images are in [0, 1]."""

    def __init__(self, width: int, size: Sequence[int], device: torch.device, channels: int = 3) -> None:
        super().__init__()
        widths = (width, width, 2 * width, 2 * width)
        self.generator, self.critic = Generator(widths, size, channels).to(device), Critic(widths, channels).to(device)
        self.generator_opt, self.critic_opt = (
            torch.optim.Adam(net.parameters(), lr=1e-4, betas=(0.0, 0.9)) for net in (self.generator, self.critic)
        )
        self.steps = 0

    def forward(self, images: Tensor) -> Tensor:
        """An imagined image for each given one."""
        with evaluating(self.generator):
            return (self.generator(2 * images - 1) + 1) / 2

    def learn(self, sources: Tensor, partners: Tensor) -> None:
        """A step of the critic on pairs of one class, and every fifth time one of the generator."""
        sources, partners = 2 * sources - 1, 2 * partners - 1
        _minimise(self.critic_loss(sources, partners), self.critic, self.critic_opt)
        self.steps += 1
        if self.steps % CRITIC_STEPS == 0:
            _minimise(-self.critic(sources, self.generator(sources)).mean(), self.generator, self.generator_opt)

    def critic_loss(self, sources: Tensor, partners: Tensor) -> Tensor:
        with torch.no_grad():
            imagined = self.generator(sources)
        fake, real, same = self.critic(sources.repeat(3, 1, 1, 1), torch.cat([imagined, partners, sources])).chunk(3)
        blend = imagined.lerp(partners, torch.rand(len(sources), 1, 1, 1, device=sources.device)).requires_grad_()
        (slope,) = torch.autograd.grad(self.critic(sources, blend).sum(), blend, create_graph=True)
        penalty = (slope.flatten(1).norm(dim=1) - 1).square()
        return (fake - 0.2 * real - 0.8 * same + 10 * penalty).mean()


def _minimise(loss: Tensor, net: nn.Module, optimiser: torch.optim.Optimizer) -> None:
    loss.backward(inputs=list(net.parameters()))
    optimiser.step()
    optimiser.zero_grad()


def epoch_of_pairs(labels: Tensor) -> Tensor:
    """(steps, 2, BATCH_SIZE): each row once, and a random row of its class. The last batch is filled with repeats."""
    steps = -(-len(labels) // BATCH_SIZE)
    order = torch.randperm(len(labels), device=labels.device)
    sources = order[torch.arange(steps * BATCH_SIZE, device=labels.device) % len(labels)]
    counts, by_class, classes = labels.bincount(), labels.argsort(stable=True), labels[sources]
    offsets = (torch.randint(2**62, sources.shape) % counts[classes].cpu()).to(labels.device)  # mps lacks such draws
    partners = by_class[(counts.cumsum(0) - counts)[classes] + offsets]
    return torch.stack([sources.view(steps, -1), partners.view(steps, -1)], 1)
