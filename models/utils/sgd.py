"""PyTorch's SGD, with less work around each step."""

import inspect
from typing import Any

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

_PYTORCHS_STEP = inspect.unwrap(torch.optim.SGD.step)


class SGD(torch.optim.SGD):
    """The same arithmetic, bit for bit. Plain steps on a CPU skip PyTorch's wrappers for its profiler and compiler.

    Those take a seventh of an MLP's step, and their first use imports the compiler, which takes seconds.
    """

    add_param_group = inspect.unwrap(torch.optim.SGD.add_param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None
        return None

    def step(self, *args: Any, **kwargs: Any) -> Any:
        usual = torch.optim.SGD.step
        if args or kwargs or inspect.unwrap(usual) is not _PYTORCHS_STEP or not self._is_plain():
            # PyTorch wraps a class's `step` in the hooks only when it makes an optimiser of that very class.
            return (usual if hasattr(usual, "hooked") else self.profile_hook_step(usual))(self, *args, **kwargs)
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if (gradient := parameter.grad) is not None:
                        parameter.add_(gradient, alpha=-group["lr"])
        return None

    step.hooked = True  # type: ignore[attr-defined]  # or PyTorch would wrap it

    def _is_plain(self) -> bool:
        hooks = self._optimizer_step_pre_hooks, self._optimizer_step_post_hooks
        if any((*hooks, _global_optimizer_pre_hooks, _global_optimizer_post_hooks)):
            return False
        return all(
            not any(group[option] for option in ("momentum", "weight_decay", "maximize", "differentiable", "fused"))
            and isinstance(group["lr"], float)
            and all(parameter.is_cpu for parameter in group["params"][:1])
            for group in self.param_groups
        )
