"""Comparing the kernels of any device with the plain path."""

import copy

import pytest
import torch
from torch import nn

from backbone import ops


def maps(*shape, dtype=torch.float32, device="cpu"):
    return torch.randn(shape).to(device, dtype).contiguous(memory_format=torch.channels_last).requires_grad_()


def assert_near(actual, expected, tolerance=2e-5):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        assert (ours.double() - theirs.double()).abs().max() <= tolerance * theirs.abs().max()


def with_gradients(out, *inputs):
    direction = torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out)
    return [out, *torch.autograd.grad(out, inputs, direction)]


def random_norm(channels):
    norm = nn.BatchNorm2d(channels, momentum=0.3)
    for tensor in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(tensor)
    nn.init.uniform_(norm.running_var, 0.5, 2)
    return norm


def normalisation_cases(test):
    activations = [None, ops.ReLU(), ops.KWinners(0.3), ops.KWinners(0.9, relu=False)]
    batches = [((1, 3, 2, 2), None, False), ((7, 20, 5, 3), [2, 4, 1], True), ((9, 64, 12, 12), [5, 4], True)]
    test = pytest.mark.parametrize(("shape", "segments", "summed"), batches)(test)
    test = pytest.mark.parametrize("activation", activations, ids=str)(test)
    return pytest.mark.parametrize("training", [True, False])(test)


def assert_plain_normalisation(kernels, training, activation, shape, segments, summed, device="cpu"):
    """The output, all gradients and the running statistics."""
    x, residual = maps(*shape, device=device), maps(*shape, device=device) if summed else None
    start, results = random_norm(shape[1]).to(device).train(training), []
    for path in (kernels, None):
        norm = copy.deepcopy(start)
        with ops.execution(kernels=path):
            out = ops.conv_norm(x, nn.Identity(), norm, segments, residual, activation)
        assert (out.grad_fn.name() == "NormalisationBackward") == (path is kernels)
        results.append([*with_gradients(out, x, *[residual] * summed, *norm.parameters()), *norm.buffers()])
    assert_near(*results)


def assert_selects_among_rounded_values(kernels, channels, device="cpu"):
    x, residual = (maps(6, channels, 8, 8, dtype=torch.bfloat16, device=device) for _ in range(2))
    norm = random_norm(channels).to(device)
    inputs = x, residual, norm.weight, norm.bias
    summed = kernels.normalise(x, norm, [2, 4], residual, ops.Selection(None, False))
    assert_near([summed], [ops.by_segment(norm, x, [2, 4]) + residual], 1e-2)
    fused = with_gradients(kernels.normalise(x, norm, [2, 4], residual, ops.Selection(4, True)), *inputs)
    assert all(map(torch.equal, fused, with_gradients(ops.k_winners(summed, 4), *inputs)))
    exact = ops.by_segment(norm, x.float(), [2, 4]) + residual
    assert_near(fused[1:], with_gradients(exact * (fused[0] != 0), *inputs)[1:], 2e-2)


def assert_variance_survives_a_large_mean(kernels, device="cpu"):
    x, norm = maps(8, 8, 16, 16, device=device).detach() + 1000, nn.BatchNorm2d(8, momentum=1).to(device)
    kernels.normalise(x, norm, None, None, ops.Selection(None, False))
    assert_near([norm.running_var], [x.double().var((0, 2, 3))])


def assert_nan_stays(kernels, device="cpu"):
    x, norm = maps(2, 8, 2, 2, device=device).detach(), nn.BatchNorm2d(8).to(device).eval()
    x[0, 3] = torch.nan
    for selection, plain in (((None, True), norm(x).relu()), ((2, True), ops.k_winners(norm(x), 2))):
        fast = kernels.normalise(x, norm, None, None, ops.Selection(*selection))
        torch.testing.assert_close(fast, plain, equal_nan=True)
