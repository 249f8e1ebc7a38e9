"""What only a GPU can show. All of it is skipped without one; benchmarks/gpu.py runs it with the benchmarks."""

import gc

import pytest
import torch
from graph_fixtures import CAPTURABLE, assert_plain_result, awkward_maps, path_of, variant
from kernel_fixtures import (
    assert_plain_normalisation,
    assert_selects_among_rounded_values,
    assert_variance_survives_a_large_mean,
    normalisation_cases,
)
from runs import assert_same_run

from backbone import ops
from backbone.kernels import load_kernels
from models.utils.continual_model import ContinualModel
from models.utils.muon import orthogonalise
from utils.buffer import Buffer
from utils.engine import steps

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

DEVICE = "cuda"
FAST = "triton k-WTA+fused_norm + cuda graph"
# A task has 16 images: five batches of 3, and a short one. The buffer fills in the first two steps.
SMALL = f"--device {DEVICE} --num_filters 8 --batch_size 3 --drop_last 0 --buffer_size 6"
MAIN_METHODS = ["sarl --warmup_epochs 0", "derpp", "er_ace", "er", "der", "sgd"]


@pytest.fixture(autouse=True)
def repeatable(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    torch.manual_seed(0)
    yield
    torch.cuda.set_sync_debug_mode("default")
    gc.collect()  # PyTorch hands out the same 32 streams again, so an old run's graphs must not end in a later run


@pytest.fixture
def kernels():
    return load_kernels(torch.device(DEVICE))


@pytest.fixture
def compare(sarl, monkeypatch):
    """Runs a command with graphs and without, and requires the same run bit for bit."""

    def both(*flags):
        captured = sarl.train(SMALL, *flags)
        monkeypatch.setattr(steps.GraphSteps, "_is_steady", lambda *_: False)
        assert_same_run(captured, sarl.train(SMALL, *flags, results="eager"))
        return captured

    return both


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("channels", "relu"), [(20, False), (64, True), (512, True), (5000, False)])
def test_k_winners_equals_the_plain_path(kernels, channels, relu, dtype):
    many = torch.randn(7, 5, 5, channels, device=DEVICE).to(dtype).permute(0, 3, 1, 2)
    for x in (awkward_maps(channels, dtype, DEVICE), many):
        for k in (1, round(0.3 * channels), round(0.9 * channels), channels):
            assert_plain_result(kernels, x, k, relu)


@normalisation_cases
def test_normalisation(kernels, training, activation, shape, segments, summed):
    assert_plain_normalisation(kernels, training, activation, shape, segments, summed, DEVICE)


@pytest.mark.parametrize(("channels", "side", "activation"), [(64, 32, None), (512, 4, ops.KWinners(0.9))])
def test_normalisation_at_the_main_jobs_size(kernels, channels, side, activation):
    assert_plain_normalisation(kernels, True, activation, (64, channels, side, side), [32, 32], True, DEVICE)


def test_normalisation_in_bfloat16_and_with_a_large_mean(kernels):
    assert_selects_among_rounded_values(kernels, 64, DEVICE)
    assert_variance_survives_a_large_mean(kernels, DEVICE)


@pytest.mark.parametrize("model", [*MAIN_METHODS, "sarl --warmup_epochs 0 --precision bf16"])
def test_replays_agree_across_a_milestone_a_task_boundary_a_filling_buffer_and_a_short_batch(compare, model):
    run = compare("--model", model, "--n_epochs 3 --lr_scheduler multisteplr --lr_steps 2 --optim_mom 0.9")
    assert path_of(run) == (FAST, [])


def test_so_do_two_phases_of_an_epoch_with_adam(compare):
    run = compare("--model sarl_online --batch_size 2 --warmup_iters 4 --optimizer adam --lr 0.001")
    assert path_of(run) == (FAST, [])


@pytest.mark.parametrize("flags", ["", "--rotations 1 --one_batch 1"])
def test_so_do_the_switches(compare, flags):
    switches = "--optimizer muon --average_weights 0.9 --logit_adjustment --augment strong --readout mix"
    run = compare("--model sarl_plus --kd_weight 1 --stream_views 2", flags, switches)
    assert path_of(run) == (FAST, [])


@pytest.mark.parametrize("rank", [8, 512])
def test_muons_direction_in_tf32_is_near_that_in_float64_and_other_products_stay_float32(rank):
    left, right = torch.randn(2, 512, rank, device=DEVICE), torch.randn(2, rank, 4608, device=DEVICE)
    gradients, exact = left @ right, left.double() @ right.double()
    expected = orthogonalise(exact)
    assert (orthogonalise(gradients) - expected).norm() < 0.02 * expected.norm()
    assert (left @ right - exact).norm() < 1e-5 * exact.norm()


@pytest.mark.parametrize("model", CAPTURABLE)
def test_every_capturable_method_passes_its_check(sarl, model):
    assert path_of(sarl.train(SMALL, "--model", model)) == (FAST, [])


@pytest.mark.parametrize("model", MAIN_METHODS)
def test_from_the_capture_to_the_end_of_the_epoch_nothing_waits_for_the_device(sarl, monkeypatch, model):
    count_step, guarded = ContinualModel.count_step, []

    def count_and_guard(self):
        count_step(self)
        guarded.append(3 <= self.epoch_iteration < len(self.dataset.train_loader))
        torch.cuda.set_sync_debug_mode("error" if guarded[-1] else "default")

    monkeypatch.setattr(ContinualModel, "count_step", count_and_guard)
    run = sarl.train(SMALL, "--model", model, "--n_epochs 2 --batch_size 2 --buffer_size 2")
    assert path_of(run) == (FAST, []) and sum(guarded) == 4 * 5


def test_a_capture_that_cuda_breaks_off_falls_back_and_leaves_the_device_usable(compare, monkeypatch):
    path, (fallback,) = path_of(compare(variant(monkeypatch, lambda _, loss: float(loss))))
    assert "cuda graph" not in path and fallback.startswith("cuda graph: ")


def test_a_wrong_replay_is_found_and_undone(compare, monkeypatch):
    def spoil(model, _loss):
        if torch.cuda.is_current_stream_capturing():
            model.net.classifier.bias.data.add_(1)

    path, (fallback,) = path_of(compare(variant(monkeypatch, spoil)))
    assert "cuda graph" not in path and "differs from the eager step" in fallback


def test_a_resumed_run_equals_the_straight_one(sarl):
    flags = SMALL, "--model derpp --optim_mom 0.9"
    straight, first = sarl.train(*flags), sarl.train(*flags, "--stop_after 1", results="first")
    assert_same_run(straight, sarl.train(*flags, "--loadcheck", first.folder, results="resumed"))


def test_deterministic_runs_repeat_bit_for_bit(sarl, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    assert_same_run(*(sarl.train(SMALL, "--model sarl --deterministic", results=name) for name in ("first", "again")))


def test_a_checkpoint_resumes_on_a_cpu(sarl):
    flags = SMALL, "--model derpp --optimizer adam --lr 0.001"
    first = sarl.train(*flags, "--stop_after 1")
    assert len(sarl.train(*flags, "--device cpu --loadcheck", first.folder, results="cpu").result["class_il"]) == 2


def test_in_float64_the_weights_are_the_cpus(sarl):
    flags = SMALL, "--model sgd --backbone resnet18_kwta --precision fp64"
    runs = sarl.train(*flags), sarl.train(*flags, "--device cpu", results="cpu")
    torch.testing.assert_close(*(run.checkpoint["model"] for run in runs), rtol=1e-6, atol=1e-8, check_device=False)


def test_samples_that_draw_one_slot_stay_whole():
    buffer, labels = Buffer(3, DEVICE), torch.arange(250, device=DEVICE)
    buffer.add_data((labels / 255).view(-1, 1, 1, 1).expand(-1, 3, 32, 32), labels, labels[:, None].expand(-1, 100))
    images, kept, logits = buffer.get_all_data()
    assert ((255 * images.flatten(1)).round() == kept[:, None]).all() and (logits == kept[:, None]).all()
