"""Counting training FLOPs with the formulas of PyTorch's `FlopCounterMode`. docs/performance.md has the method."""

import sys
from collections import Counter
from collections.abc import Hashable
from types import MethodType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode, sdpa_backward_flop, sdpa_flop

aten = torch.ops.aten
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
# PyTorch knows attention only in the forms for GPUs.
FORMULAS: dict[Any, Any] = FlopCounterMode(display=False).flop_registry | {
    aten._scaled_dot_product_flash_attention_for_cpu: sdpa_flop,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: sdpa_backward_flop,
}
if torch.backends.mkldnn.is_available():  # nor does it know oneDNN's product, which Muon uses
    FORMULAS[torch.ops.mkldnn._linear_pointwise] = lambda x, *_, out_val, **__: 2 * x.shape[-1] * out_val.numel()


class FlopCount(TorchDispatchMode):
    """`FlopCounterMode`'s total, without its module hooks and decompositions, which would change a run's rounding."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.total = 0
        if "torch._dynamo" in sys.modules:  # a user's `torch.compile` must not trace the counter
            vars(self)["__torch_dispatch__"] = MethodType(torch.compiler.disable(FlopCount.__torch_dispatch__), self)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's own way to do that would import the compiler, which takes seconds."""
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, formula = kwargs or {}, FORMULAS.get(getattr(func, "_overloadpacket", None))
        if not formula and torch.is_inference_mode_enabled() and _is_composite(func):
            with self:  # outside inference mode, PyTorch has taken `linear` and its like apart by now
                return func._op_dk(COMPOSITE, *args, **kwargs)
        out = func(*args, **kwargs)
        if formula:
            self.total += formula(*args, **kwargs, out_val=out)
        return out


def _is_composite(func: Any) -> bool:
    return isinstance(func, torch._ops.OpOverload) and func.has_kernel_for_dispatch_key(COMPOSITE)


class StepFlops:
    """The FLOPs of an epoch's steps. Counting slows a step, so steps of one kind share the count of the first.

    A kind is a `key`, which is known before the step, and the passes that the step then makes. Steps are counted until
    a kind repeats, and again from when one of an unknown kind has slipped through until that kind comes back.
    """

    def __init__(self) -> None:
        self.counted: dict[tuple[Hashable, Hashable], int] = {}
        self.uncounted: Counter[tuple[Hashable, Hashable]] = Counter()
        self.latest: dict[Hashable, Hashable] = {}  # each key's passes
        self.images: dict[Hashable, int] = {}  # in those passes
        self.settled = False
        self._total = 0

    def must_count(self, key: Hashable) -> bool:
        return not self.settled or key not in self.latest

    def add(self, key: Hashable, passes: Hashable, images: int, flops: int | None) -> None:
        """A step, with its count if it has one."""
        kind = key, passes
        known, self.latest[key] = kind in self.counted, passes
        self.images.setdefault(passes, images)
        if flops is not None:
            self.counted[kind] = flops
            self._total += flops * (1 + self.uncounted.pop(kind, 0))
        elif known:
            self._total += self.counted[kind]
        else:
            self.uncounted[kind] += 1
        self.settled = known and not self.uncounted

    def add_replay(self, key: Hashable) -> None:
        """A step that a graph has replayed, without any Python that could show its passes."""
        self.add(key, self.latest[key], 0, None)

    def total(self) -> int:
        """A kind that never came back is taken to cost as much for each image as the counted ones."""
        images = sum(self.images[passes] for _, passes in self.counted)
        missed = sum(count * self.images[passes] for (_, passes), count in self.uncounted.items())
        return self._total + sum(self.counted.values()) * missed // max(images, 1)
