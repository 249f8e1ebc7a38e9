"""Gradients as vectors, for methods that change the direction of a step."""

from typing import Any

from torch import Tensor


def flat_gradient(net: Any, loss: Tensor) -> Tensor:
    """The gradient of `loss`, in the order of `net.get_params()`."""
    net.zero_grad()
    loss.backward()
    return net.get_grads()


def descend_along(model: Any, gradient: Tensor, **terms: Tensor) -> None:
    """One step of the model's optimiser with that flat gradient. The named loss terms are for logging."""
    model.net.set_grads(gradient)
    model.opt.step()
    model.opt.zero_grad()
    model.loss_terms = {name: term.detach() for name, term in terms.items()}
