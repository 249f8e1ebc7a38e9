"""The rehearsal buffer: a reservoir on the device, with Mammoth's interface."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from utils.layout import laid_out, memory_format, rows_at

Transform = Callable[[Tensor], Tensor] | None
FIELDS = ("examples", "labels", "logits", "task_labels", "true_labels")


def _kept_samples(seen: int, count: int, capacity: int) -> dict[int, int]:
    """Which of `count` samples each slot takes: the n-th takes slot n while there is room, then one drawn from 0..n."""
    draws = torch.randint(2**62, (count,), device="cpu").tolist()
    slots = (n if n < capacity else draw % (n + 1) for n, draw in enumerate(draws, seen))
    return {slot: sample for sample, slot in enumerate(slots) if slot < capacity}


def _has_values(x: Tensor) -> bool:
    """Whether there are any that can be read, which there are not while a CUDA graph is captured."""
    return x.numel() > 0 and not (x.is_meta or (x.is_cuda and torch.cuda.is_current_stream_capturing()))


class Buffer(nn.Module):
    """A uniform sample of all that was offered. Images go in and come out as floats in [0, 1], and are kept as uint8.

    On a GPU, once it is full, offering and drawing have fixed shapes and read nothing back to the host.
    Each store has one spare row, which takes the writes of the samples that are not kept.
    """

    seen: Tensor

    def __init__(self, buffer_size: int, device: torch.device | str = "cpu") -> None:
        super().__init__()
        self.buffer_size = buffer_size
        self.filled = 0
        self.fields: list[str] = []
        self.register_buffer("seen", torch.zeros((), dtype=torch.long, device=device), persistent=False)

    def __len__(self) -> int:
        return self.filled

    def __getattr__(self, name: str) -> Any:
        """A field's slots, writable: `buffer.labels`, `buffer.logits`. Reaching for `examples` turns them to floats."""
        if name not in vars(self).get("fields", ()):
            return super().__getattr__(name)
        if name == "examples":
            self._keep_floats()
        return self._store(name)[:-1]

    @property
    def device(self) -> torch.device:
        return self._buffers["seen"].device  # type: ignore[union-attr]

    @property
    def num_seen_examples(self) -> int:
        """How many samples were offered."""
        return int(self.seen)

    @num_seen_examples.setter
    def num_seen_examples(self, count: int) -> None:
        self.seen.fill_(count)
        self.filled = min(int(count), self.buffer_size)

    def is_empty(self) -> bool:
        return self.filled == 0

    def is_full(self) -> bool:
        return self.filled == self.buffer_size

    def empty(self) -> None:
        """Forget everything."""
        for name in self.fields:
            delattr(self, f"stored_{name}")
        self.fields, self.num_seen_examples = [], 0

    @torch.no_grad()
    def add_data(
        self,
        examples: Tensor,
        labels: Tensor | None = None,
        logits: Tensor | None = None,
        task_labels: Tensor | None = None,
        true_labels: Tensor | None = None,
        **further: Tensor,
    ) -> None:
        """Offer a batch, with the outcome of offering its samples one by one."""
        given = dict(zip(FIELDS, (examples, labels, logits, task_labels, true_labels), strict=True)) | further
        rows, count = {name: values for name, values in given.items() if values is not None}, len(examples)
        seen = self.seen
        if seen.is_cpu or seen.is_mps:  # mps lacks some of the integer operations of `_reservoir_slots`
            kept = _kept_samples(int(seen), count, self.buffer_size)
            if kept or any(name not in self.fields for name in rows):
                slots, chosen = torch.tensor([[*kept], [*kept.values()]], dtype=torch.long)
                self._write(slots, {name: values[chosen] for name, values in rows.items()})
        else:
            self._write(self._reservoir_slots(count), {name: values[:count] for name, values in rows.items()})
        seen.add_(count)
        if not self.is_full():
            self.filled = min(self.filled + count, self.buffer_size)

    def get_data(
        self, size: int, transform: Transform = None, return_index: bool = False, device: Any = None
    ) -> tuple[Tensor, ...]:
        """Up to `size` samples, without replacement: `[slots,] examples` and the other stored fields, in order."""
        slots = torch.rand(self.filled, device=self.device).topk(min(size, self.filled)).indices
        data = self.get_data_by_index(slots, transform, device)
        return (slots.to(data[0].device), *data) if return_index else data

    def get_all_data(self, transform: Transform = None, device: Any = None) -> tuple[Tensor, ...]:
        """The filled slots, in order."""
        return self.get_data_by_index(torch.arange(self.filled, device=self.device), transform, device)

    def get_data_by_index(self, indexes: Any, transform: Transform = None, device: Any = None) -> tuple[Tensor, ...]:
        """The samples in the given slots."""
        if self.is_empty():
            raise IndexError("the buffer is empty: check is_empty() before drawing from it")
        examples, *others = (rows_at(self._store(name), indexes).to(device) for name in self.fields)
        examples = laid_out(examples / 255 if examples.dtype == torch.uint8 else examples)
        return (transform(examples) if transform else examples, *others)

    def _reservoir_slots(self, count: int) -> Tensor:
        """`_kept_samples` with fixed shapes: each sample's slot, which is the spare row if it is not kept."""
        order, spare = torch.arange(count, device=self.device), self.buffer_size
        n = self.seen + order
        drawn = torch.randint(2**62, (count,), device=self.device) % (n + 1)
        slots = torch.where(n < spare, n, drawn).clamp(max=spare)
        # Indexed writes to one slot have no order on a GPU, so all but the last go to the spare row.
        last = slots.new_zeros(spare + 1).scatter_reduce(0, slots, order, "amax")
        return torch.where(last[slots] == order, slots, spare)

    def _write(self, slots: Tensor, rows: dict[str, Tensor]) -> None:
        rows = {name: values.to(self.device) for name, values in rows.items()}
        rows["examples"] = self._compact(rows["examples"])
        for name, values in rows.items():
            if name not in self.fields:
                self._add_field(name, values)
            store = self._store(name)
            store[slots] = values.to(store.dtype)
            store[-1].zero_()

    def _store(self, name: str) -> Tensor:
        return self._buffers[f"stored_{name}"]  # type: ignore[return-value]

    def _add_field(self, name: str, values: Tensor) -> None:
        dtype = torch.long if name.endswith("labels") else values.dtype
        store = torch.zeros((self.buffer_size + 1, *values.shape[1:]), dtype=dtype, device=self.device)
        if store.ndim == 4:
            store = store.contiguous(memory_format=memory_format())
        self.register_buffer(f"stored_{name}", store, persistent=False)
        self.fields = sorted([*self.fields, name], key=lambda field: (*FIELDS, field).index(field))

    def _compact(self, examples: Tensor) -> Tensor:
        """Images as uint8. If that would lose anything, as with features, the store holds floats from now on."""
        if examples.dtype == torch.uint8:
            examples = examples / 255
        if "examples" in self.fields and self._store("examples").dtype != torch.uint8:
            return examples
        compact = (examples * 255).round_().to(torch.uint8)
        if not _has_values(examples) or compact.to(examples.dtype).div_(255).sub_(examples).abs_().max() <= 1e-6:
            return compact
        self._keep_floats()
        return examples

    def _keep_floats(self) -> None:
        if "examples" in self.fields and self._store("examples").dtype == torch.uint8:
            self.stored_examples = self._store("examples") / 255
