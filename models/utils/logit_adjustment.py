"""Logit adjustment (Menon et al., ICLR 2021), by the frequencies of recent labels (Huang et al., TMLR 2024)."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

MEMORY, FLOOR = 0.8, 1e-4


class AdjustedLoss:
    """Within a step, `loss(logits + strength · log(π + 10⁻⁴), labels)`, so that frequent classes gain no advantage.

    π = 0.8 · (the last step's π) + 0.2 · (the frequencies of the labels that this step has passed in so far).
    Column c of the logits must be class c. Outside a step, and with soft labels, this is the plain loss.
    """

    def __init__(self, loss: Callable[..., Tensor], strength: float, classes: int, device: torch.device) -> None:
        self.loss, self.strength = loss, strength
        self.prior, self.counts = torch.zeros(classes, device=device), torch.zeros(classes, device=device)
        self.in_step = self.used = False

    def __call__(self, logits: Tensor, labels: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self.in_step and not labels.is_floating_point():
            self.used = True
            self.counts += (labels.view(-1, 1) == torch.arange(len(self.counts), device=labels.device)).sum(0)
            logits = logits + self.strength * (self._new_prior() + FLOOR).log()[: logits.shape[-1]]
        return self.loss(logits, labels, *args, **kwargs)

    @contextmanager
    def step(self) -> Iterator[None]:
        self.in_step = True
        try:
            yield
        finally:
            self.in_step = False
        self.prior.copy_(self._new_prior())
        self.counts.zero_()

    def _new_prior(self) -> Tensor:
        return MEMORY * self.prior + (1 - MEMORY) * self.counts / self.counts.sum().clamp(min=1)
