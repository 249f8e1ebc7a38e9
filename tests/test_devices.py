"""Choosing a device on machines that this one is made to resemble, and running out of memory."""

import os
import subprocess
import warnings

import pytest
import torch

from utils import devices
from utils.conf import get_device
from utils.engine.acceleration import accelerated
from utils.errors import Failure, Refusal

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def machine(monkeypatch):
    """Sets what the driver lists, what torch was built for, and the accelerator that it sees."""

    def set_up(listing="", cuda="13.0", sees=None, card=("", (0, 0)), built=CUDA_13):
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, 0, listing))
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: sees == "cuda")
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: sees == "mps")
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: sees and torch.device(sees))
        monkeypatch.setattr(torch.accelerator, "device_count", lambda: int(bool(sees)))
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: card[0])
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card[1])
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)

    devices.why_not_mps.cache_clear()
    yield set_up
    devices.why_not_mps.cache_clear()


@pytest.mark.parametrize("name", ["auto", "cuda", "0"])
def test_an_old_driver_is_named_with_the_build_that_suits_it(machine, name):
    machine("NVIDIA A100-SXM4-40GB, 8.0, 535.183.01\n")
    with pytest.raises(Refusal, match=r"driver of the NVIDIA A100.* too old.*: run `pip install .*/cu126`"):
        get_device(name)
    assert get_device("cpu") == CPU


def test_a_driver_too_old_for_any_build_must_be_updated(machine, monkeypatch):
    machine("Tesla T4, 7.5, 510.47.03\n")
    with pytest.raises(Refusal, match="update the driver to version 525"):
        get_device()
    machine()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn("The NVIDIA driver is too old", stacklevel=1))
    with pytest.raises(Refusal, match="too old"):
        get_device()


def test_a_build_without_cuda_warns_and_a_hidden_or_absent_gpu_does_not(machine, monkeypatch, capsys):
    machine("NVIDIA GeForce RTX 5090, 12.0, 581.15\n", cuda=None)
    assert get_device() == CPU and "cu130" in capsys.readouterr().err
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert get_device() == CPU
    machine("No devices were found\n")
    assert get_device() == CPU and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("capability", "built", "remedy"),
    [
        ((7, 0), CUDA_13, "cu126"),
        ((12, 0), ["sm_70", "sm_90"], "cu130"),
        ((3, 7), CUDA_13, "no supported version"),
        ((8, 9), CUDA_13, None),
        ((13, 0), CUDA_13, None),
        ((9, 4), ["gfx90a", "gfx942"], None),
    ],
)
def test_a_card_that_the_build_has_no_code_for_is_refused(machine, capability, built, remedy):
    machine(sees="cuda", card=("Card X", capability), built=built)
    if remedy:
        with pytest.raises(Refusal, match=f"no code for the Card X.*{remedy}"):
            get_device()
    else:
        assert get_device() == GPU


def test_mps_is_chosen_only_if_its_gradients_are_the_cpus(machine, monkeypatch, capsys):
    machine(cuda=None, sees="mps")
    trial, batch_norm = devices._trial, torch.nn.functional.batch_norm
    monkeypatch.setattr(devices, "_trial", lambda _: trial("cpu"))
    assert get_device().type == "mps"

    def wrong_backward(x, *others):
        return batch_norm(2 * x - x.detach(), *others)

    def spoilt(device):
        monkeypatch.setattr(torch.nn.functional, "batch_norm", wrong_backward if device == "mps" else batch_norm)
        return trial("cpu")

    devices.why_not_mps.cache_clear()
    monkeypatch.setattr(devices, "_trial", spoilt)
    assert get_device() == CPU and "convolution gradient differs" in capsys.readouterr().err
    with pytest.raises(Refusal, match="fails its check"):
        get_device("mps")


def test_on_mps_nothing_is_channels_last(sarl):
    with accelerated(torch.device("mps"), "fp32", fast=True):
        model = sarl.build("--model er")
        model.dataset.start_task(0)
        assert model.net.conv1(next(iter(model.dataset.train_loader))[0]).is_contiguous()


@pytest.fixture
def gpu(machine, monkeypatch):
    """Enough of a T4 to set a run up."""
    machine(sees="cuda", card=("Tesla T4", (7, 5)))
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda _: None)
    monkeypatch.setattr(os, "environ", dict(os.environ))


def test_a_card_without_bfloat16_is_warned_about(gpu, capsys):
    with accelerated(GPU, "bf16", fast=False):
        assert "Tesla T4 has no native bfloat16" in capsys.readouterr().err


@pytest.mark.parametrize("deterministic", [True, False])
def test_deterministic_runs_set_pytorch_up_for_it_and_put_it_back(gpu, deterministic):
    with accelerated(GPU, "fp32", fast=False, deterministic=deterministic):
        assert torch.are_deterministic_algorithms_enabled() == deterministic != torch.backends.cudnn.benchmark
        assert not deterministic or os.environ["CUBLAS_WORKSPACE_CONFIG"]
    assert not (torch.are_deterministic_algorithms_enabled() or torch.backends.cudnn.benchmark)


def test_an_operation_with_no_deterministic_form_is_named():
    with pytest.raises(Failure, match="form of put_"), accelerated(CPU, "fp32", fast=False, deterministic=True):
        torch.zeros(2).put_(torch.tensor([0]), torch.ones(1))


@pytest.mark.slow
def test_deterministic_is_recorded_and_is_the_same_run(sarl):
    flags = "--model sgd --backbone mnistmlp --stop_after 1"
    run = sarl.train(flags, "--deterministic")
    assert run.result["config"]["deterministic"] and sarl.train(flags).folder == run.folder


@pytest.mark.slow
@pytest.mark.parametrize("place", ["backbone.ResNet18.ResNet._stage", "models.sgd.Sgd.observe"])
def test_main_memory_that_runs_out_is_one_line_with_the_flags_to_lower(sarl, monkeypatch, place):
    monkeypatch.setattr(place, lambda *_, **__: torch.empty(2**60, dtype=torch.uint8, device="cpu"))
    outcome = sarl.attempt("--model sgd")
    assert outcome.status and "out of memory" in (line := outcome.err.splitlines()[-1]) and "--num_filters" in line
