"""For tests of the GPU path: a stand-in for CUDA's streams and graphs on the CPU, a small net, and hard inputs."""

import contextlib
import sys
import weakref
from types import SimpleNamespace

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import models
from backbone import BACKBONES, MammothBackbone, ops
from models import get_model_class, model_names
from models.derpp import Derpp
from utils.engine import acceleration, steps

aten = torch.ops.aten
CAPTURABLE = [name for name in model_names() if vars(get_model_class(name)).get("CAPTURABLE")]


class SmallNet(MammothBackbone):
    def __init__(self, num_classes, num_filters=2):
        super().__init__()
        self.feature_dim = 4 * num_filters
        self.conv, self.norm = nn.Conv2d(3, self.feature_dim, 8, 8, bias=False), nn.BatchNorm2d(self.feature_dim)
        self.winners, self.classifier = ops.KWinners(0.5), nn.Linear(self.feature_dim, num_classes)

    def forward(self, x, returnt="out", segments=None):
        features = ops.conv_norm(x, self.conv, self.norm, segments, activation=self.winners).mean((2, 3))
        logits = self.classifier(features)
        return {"out": logits, "features": features, "both": (logits, features)}[returnt]


def register_small_net(monkeypatch):
    """As `--backbone small`."""
    BACKBONES.names()
    monkeypatch.setitem(BACKBONES._entries, "small", ("small", SmallNet))


def awkward_maps(channels, dtype, device="cpu"):
    """Channels-last, and among the pixels: all equal, all zero, both zeros, ties, infinities, subnormals and NaN."""
    rows = torch.randn(18, channels, generator=torch.Generator().manual_seed(channels))
    rows[0], rows[1], rows[2], rows[3], rows[4] = 1.5, 0, -2, rows[3].abs(), -rows[4].abs()
    rows[5], rows[6], rows[7], rows[8] = rows[5] * 0, rows[6].round(), rows[7] / 100 + 1, rows[8] * 1e-39
    rows[9, 0], rows[10, -1], rows[11] = torch.inf, -torch.inf, rows[11].sign() * torch.inf
    rows[12, 0], rows[13, 1:], rows[14, ::2] = torch.nan, torch.nan, -torch.nan
    return rows.view(2, 3, 3, channels).permute(0, 3, 1, 2).to(device, dtype)


def assert_plain_result(kernels, x, k, relu):
    x = x.detach().requires_grad_()
    gradient = torch.randn(x.shape).to(x)
    fast, plain = kernels.k_winners(x, k, relu), ops.k_winners(x, k, relu)
    torch.testing.assert_close(fast, plain, rtol=0, atol=0, equal_nan=True)
    assert fast.movedim(1, -1).is_contiguous()
    assert torch.autograd.grad(fast, x, gradient)[0].equal(torch.autograd.grad(plain, x, gradient)[0])


def path_of(run):
    return run.result["environment"]["step_path"], run.result["environment"]["fallbacks"]


def variant(monkeypatch, extra, capturable=True):
    """`--model variant`: DER++, which calls `extra(model, loss)` after each step."""

    def observe(self, inputs, labels, not_aug_inputs):
        loss = Derpp.observe(self, inputs, labels, not_aug_inputs)
        extra(self, loss)
        return loss

    body = {"NAME": "variant", "observe": observe, "count": 0} | ({"CAPTURABLE": True} if capturable else {})
    monkeypatch.setitem(models._registered, "variant", type("Variant", (Derpp,), body))
    return "--model variant"


def k_winners(x, k, relu=True):
    """As on a GPU: the CPU's plain form has shapes that depend on the values."""
    threshold = x.detach().topk(k, dim=1).values.amin(1, keepdim=True)
    return torch.where(x < (threshold.clamp(min=0) if relu else threshold), 0, x)


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


class Graph(TorchDispatchMode):
    """As in CUDA: a capture leaves no value behind, and a replay runs no Python but the operations on fixed memory."""

    def __init__(self, cuda):
        super().__init__()
        self.cuda, self.operations, self.before, self.made = cuda, [], {}, {}
        self.broken, self.stream = False, None

    def capture_begin(self, pool, capture_error_mode):
        self.stream = self.cuda.stream
        assert self.stream != "default", "graphs are captured on a side stream"
        assert self.stream.waiting, "a capture begins with kernels, which must come after those of the current stream"
        assert self.stream.workspace, "a graph needs a warm-up on its stream"
        self.workspace = self.stream.workspace
        assert pool not in self.cuda.pools or self.cuda.pools[pool], "the pool ended with its last graph"
        self.cuda.pools.setdefault(pool, weakref.WeakSet()).add(self)
        self.cuda.captures += 1
        self.cuda.unfinished = {"generator", "allocator"}
        self.random = torch.get_rng_state()
        self.__enter__()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        masked = operation is aten.index.Tensor and any(index.dtype == torch.bool for index in tensors(args[1]))
        if masked or operation in (aten._local_scalar_dense.default, aten.nonzero.default, aten.equal.default):
            self.broken = True
            raise RuntimeError("operation not permitted when stream is capturing")
        read = {t.untyped_storage().data_ptr(): t.untyped_storage() for t in tensors((args, kwargs))}
        for address, storage in read.items():
            if address not in self.made and address not in self.before:
                self.before[address] = storage, storage.clone()
        inputs = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
        result = operation(*args, **(kwargs or {}))
        outputs = [None if t.untyped_storage().data_ptr() in read else t.detach() for t in tensors(result)]
        self.made |= {t.untyped_storage().data_ptr(): t.untyped_storage() for t in outputs if t is not None}
        if operation.namespace == "aten" and not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            self.operations.append((operation, *inputs, outputs))
        return result

    def capture_end(self):
        self.__exit__(None, None, None)
        torch.set_rng_state(self.random)
        for storage, old in self.before.values():
            storage.copy_(old)
        for storage in self.made.values():
            storage.fill_(0xFF)  # NaN
        if self.broken:
            raise RuntimeError("operation failed due to a previous error during capture")
        self.cuda.unfinished = set()

    @torch.no_grad()
    def replay(self):
        assert self.workspace is self.stream.workspace, "another graph took the cuBLAS workspace with it"
        self.cuda.replays += 1
        for operation, args, kwargs, outputs in self.cuda.replayed(self.operations):
            for fixed, values in zip(outputs, tensors(operation(*args, **kwargs)), strict=True):
                if fixed is not None:
                    fixed.copy_(values)

    def reset(self):
        if self.stream:
            self.stream.workspace = None
        self.operations, self.stream = [], None

    __del__ = reset


class Stream:
    def __init__(self, _device):
        self.workspace, self.waiting = None, False

    def wait_stream(self, _other):
        self.waiting = True


class Cuda:
    """What the engine uses of `torch.cuda`. With it in place, runs on the CPU capture their steps."""

    def __init__(self, monkeypatch):
        self.stream, self.pools, self.unfinished = "default", {}, set()
        self.captures = self.replays = 0
        self.replayed = lambda operations: operations  # a test may spoil them
        generator = SimpleNamespace(clone_state=object, graphsafe_set_state=lambda _: self.finish("generator"))
        for name, value in {
            "CUDAGraph": lambda: Graph(self),
            "Stream": Stream,
            "current_stream": Stream,
            "stream": self.on_stream,
            "graph_pool_handle": object,
            "default_generators": [generator],
        }.items():
            monkeypatch.setattr(torch.cuda, name, value)
        monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", lambda *_: self.finish("allocator"), raising=False)
        monkeypatch.setattr(sys.modules["torch.optim.adam"], "_get_capturable_supported_devices", lambda **_: ["cpu"])
        monkeypatch.setattr(acceleration, "_load_kernels", lambda *_: None)
        monkeypatch.setattr(ops, "k_winners", k_winners)
        monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)  # code may read values where that is free
        monkeypatch.setattr("utils.buffer._has_values", lambda _: not self.unfinished)  # it would ask CUDA
        monkeypatch.setattr(steps, "GRAPH_DEVICES", ("cpu",))

    def finish(self, part):
        self.unfinished.discard(part)

    @contextlib.contextmanager
    def on_stream(self, stream):
        outer, self.stream = self.stream, stream
        try:
            yield
            stream.workspace = stream.workspace or object()
        finally:
            self.stream, stream.waiting = outer, False
