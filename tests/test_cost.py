"""Parameters, training FLOPs and peak memory in a result."""

import random

import pytest
import torch
import torch.nn.functional as F
from graph_fixtures import register_small_net
from runs import train_task
from torch.utils.flop_counter import FlopCounterMode

from backbone import ops
from backbone.kernels import load_kernels
from backbone.ResNet18 import resnet18
from utils.engine import cost, peak_memory
from utils.engine.flops import FlopCount, StepFlops

CPU = torch.device("cpu")


def counted(work):
    with FlopCount() as count:
        work()
    return count.total


@pytest.mark.slow
def test_a_resumed_runs_flops_are_those_of_pytorchs_counter_around_all_training(sarl, monkeypatch):
    register_small_net(monkeypatch)
    flags = "--model sarl --backbone small --warmup_epochs 0 --batch_size 3"  # it has a teacher, and passes in hooks
    first = sarl.train(flags, "--stop_after 1")
    measured = sarl.train(flags, "--loadcheck", first.folder).result["cost"]
    model = sarl.build(flags, "--fast 0")
    with FlopCounterMode(display=False) as reference:
        train_task(model)
        train_task(model)
    assert measured["training_flops"] == reference.get_total_flops()
    assert measured["parameters"] == len(model.net.get_params())
    assert measured["peak_memory_bytes"] > measured["total_bytes"]


def test_the_kernels_change_no_count():
    net = resnet18(10, 16).to(memory_format=torch.channels_last)
    x = torch.rand(4, 16, 16, 3).permute(0, 3, 1, 2)
    with ops.execution(kernels=(kernels := load_kernels(CPU))):
        assert kernels.convolve(net.conv1(x), net.layer1[0].conv1) is not None
        fast = counted(lambda: net(x).sum().backward())
    assert fast == counted(lambda: net(x).sum().backward())


def test_inference_mode_and_attention_on_a_cpu_are_counted():
    x = torch.rand(1, 2, 5, 8)
    with torch.inference_mode():
        assert counted(lambda: F.linear(x, torch.ones(3, 8))) == 2 * 10 * 8 * 3
    assert counted(lambda: F.scaled_dot_product_attention(x, x, x)) == 2 * (2 * 2 * 5 * 5 * 8)


def steps_counted(images_of_steps):
    flops, number = StepFlops(), 0
    for images in images_of_steps:
        number += (must := flops.must_count("key"))
        flops.add("key", images, images, 7 * images if must else None)
    assert flops.total() == 7 * sum(images_of_steps)
    return number


def test_few_steps_are_counted_and_the_total_is_that_of_all():
    assert steps_counted([10, 20, 30, *[40] * 1000]) == 5
    assert steps_counted([*[10] * 9, 50] * 100) == 13
    draws = random.Random(0)
    for _ in range(50):
        steps_counted(draws.choices(range(1, 30), [50, *[1] * 28], k=100))


def test_a_run_begun_by_a_release_that_did_not_count_gets_no_partial_total(sarl):
    model, stored = sarl.build("--model sgd"), {"passes_per_step": 1}
    with cost.counting(model, stored):
        model(torch.rand(2, 3, 8, 8))
    assert "training_flops" not in stored


@pytest.mark.slow
@pytest.mark.skipif(not peak_memory.Path("/proc/self/clear_refs").exists(), reason="only Linux forgets a peak")
def test_the_peak_is_that_of_this_run():
    peak_memory.begin_run(CPU)
    torch.ones(2**25)
    earlier = peak_memory.peak_bytes(CPU)
    peak_memory.begin_run(CPU)
    assert peak_memory.peak_bytes(CPU) < earlier - 2**26
