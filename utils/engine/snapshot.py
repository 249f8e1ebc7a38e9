"""A model's state at one moment, to compare with and to go back to. Unlike a checkpoint's, it is restored in place."""

from collections import deque
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from models.utils.continual_model import ContinualModel
from utils.conf import random_state, set_random_state
from utils.engine.state import PLAIN, reachable


class Snapshot:
    """Attributes, containers and random generators. Tensors on the model's device are copied only if `values`."""

    def __init__(self, model: ContinualModel, values: bool) -> None:
        self.device = model.device
        held = reachable(model, skip=(model.dataset, model.dataset.train_loader, model.loss_terms))
        self.tensors = [value for value in held if isinstance(value, Tensor)]
        self.gradients = [(tensor, tensor.grad) for tensor in self.tensors if tensor.is_leaf]
        wanted = [*self.tensors, *(gradient for _, gradient in self.gradients if gradient is not None)]
        self.values = [(tensor, tensor.detach().clone()) for tensor in wanted if values or self._is_elsewhere(tensor)]
        holders = [_holder(value) for value in held]
        self.contents = [(holder, _content(holder)) for holder in holders if holder is not None]
        self.random = random_state(self.device)
        self.generators = [(value, value.get_state()) for value in held if isinstance(value, torch.Generator)]

    @torch.no_grad()
    def restore(self) -> None:
        for holder, content in self.contents:
            holder.clear()
            if isinstance(holder, list | deque):
                holder.extend(content.values())
            else:
                holder.update(content if isinstance(holder, dict) else content.values())
        for tensor, value in self.values:
            tensor.data.copy_(value)  # not seen as a change, which would put frozen weights into checkpoints
        for tensor, gradient in self.gradients:
            tensor.grad = gradient
        for generator, state in self.generators:
            generator.set_state(state)
        set_random_state(self.random, self.device)

    def change_on_host(self) -> str | None:
        """Something that has changed since, and that no kernel on the device could have changed."""
        for holder, content in self.contents:
            now = _content(holder)
            for key in (now.keys() | content.keys()) - {"loss_terms"}:
                if key not in now or key not in content or not _is_same(now[key], content[key]):
                    return f"`{key}`" if isinstance(key, str) else f"a {type(holder).__name__}"
        if any(self._is_elsewhere(tensor) and not tensor.equal(value) for tensor, value in self.values):
            return "a tensor in main memory"
        now, then = random_state(self.device), self.random
        if (now["python"], now["numpy"]) != (then["python"], then["numpy"]) or not now["cpu"].equal(then["cpu"]):
            return "a random generator of the host"
        if any(not generator.get_state().equal(state) for generator, state in self.generators):
            return "a random generator of its own"
        return None

    def _is_elsewhere(self, tensor: Tensor) -> bool:
        return tensor.device.type != self.device.type


def _holder(value: Any) -> Any:
    """The container in which `value` keeps what it refers to, if that can change."""
    if isinstance(value, dict | list | set | deque):
        return value
    attributes = None if isinstance(value, Tensor) else getattr(value, "__dict__", None)
    return attributes if type(attributes) is dict and not isinstance(value, ModuleType) else None


def _content(holder: Any) -> dict[Any, Any]:
    return dict(holder if isinstance(holder, dict) else enumerate(holder))


def _is_same(first: Any, second: Any) -> bool:
    return first is second or (type(first) in PLAIN and type(second) is type(first) and first == second)
