"""Mammoth's command lines, flags, output files and weights."""

import ast
import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from runs import words

from backbone.ResNet18 import resnet18
from utils.compat.mammoth_writer import write_logs
from utils.compat.upstream_flags import IGNORED, UNSUPPORTED
from utils.experiments.configuration import resolve

pytestmark = pytest.mark.slow

COMMANDS = {
    "--model derpp --dataset seq-cifar100 --alpha 0.5 --beta 0.5 --lr 0.001 --buffer_size 500": {"lr": 0.001},
    "--dataset=seq-cifar10 --model=er_ace --buffer_size=200 --model_config=best": {"model": "er_ace"},
    "--savecheck=last --model=sgd --dataset=seq-cifar10 --lr=0.1": {"savecheck": "last"},
    "--dataset gcil-cifar100 --weight_dist unif --model clser --buffer_size 500 --load_best_args": {"n_tasks": 20},
    "--dataset seq-cifar10 --model scommer --buffer_size 200 --experiment_id scommer-c10-200 --load_best_args": {
        "experiment_id": "scommer-c10-200"
    },
    "--experiment_id sarl-cifar10-200-param-v1-s-1 --model sarl --dataset seq-cifar10 --kw 0.8 0.8 0.8 0.8 --alpha 0.2 "
    "--beta 1 --op_weight 0.5 --sim_thresh 0.8 --sm_weight 0.01 --buffer_size 200 --batch_size 32 --minibatch_size 32 "
    "--lr 0.03 --lr_steps 15 --n_epochs 20 --output_dir experiments/sarl --csv_log --seed 1 --device cpu "
    "--save_model 0 --save_interim 0": {"lr_steps": [15], "csv_log": True, "save_model": False},
}


@pytest.mark.parametrize("command", COMMANDS, ids=range(len(COMMANDS)))
def test_their_command_lines_resolve_as_typed_and_train(sarl, small_data, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    assert vars(resolve(words(command)).args).items() >= COMMANDS[command].items()
    small = "--n_epochs 1 --num_filters 4 --stop_after 1 --device cpu --results_path"
    gcil = "--epoch_size 8 --phase_class_upper 4" if "gcil" in command else ""
    outcome = sarl(command, gcil, small, tmp_path / "results", "--base_path", small_data)
    assert outcome.status == 0 and outcome.result["status"] == "finished", outcome.err


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--dataset seq-cifar100 --cifar100_num_tasks 20", "--dataset seq-cifar100 --n_tasks 20"),
        ("--dataset seq_cifar100 --dataset_config 5tasks", "--dataset seq-cifar100 --protocol mammoth --n_tasks 5"),
        ("--model er-ace --lr_milestones 3 4", "--model er_ace --lr_steps 3 4"),
        ("--use_lr_scheduler 0", "--lr_scheduler none"),
        ("--backbone default --permute_classes yes --noise_rate 0.0", "--permute_classes 1"),
    ],
)
def test_their_names_mean_ours(theirs, ours):
    first, second = (resolve(words("--model er --dataset seq-cifar10", flags)).args for flags in (theirs, ours))
    assert first == second


def test_each_flag_without_effect_is_reported(sarl):
    names = " ".join(IGNORED.values()).split()
    outcome = sarl.attempt("--model sgd --dry_run", *(f"--{name} 1" for name in names))
    assert outcome.status == 0 and [name for name in names if f"--{name} is ignored: " not in outcome.err] == []


@pytest.mark.parametrize("name", UNSUPPORTED)
def test_each_unsupported_flag_is_refused_with_its_reason(sarl, name):
    assert UNSUPPORTED[name][1] in sarl.refused(f"--model sgd --{name} 0.37")


def logs(folder, scenario="class-il"):
    lines = (folder / scenario / "seq-cifar10" / "er" / "logs.pyd").read_text().splitlines()
    return [ast.literal_eval(line) for line in lines]


def test_logs_hold_one_line_of_literals_for_each_run(sarl, tmp_path):
    result = [sarl.train("--model er --notes", "\"it's\n__import__('os')\"").result for _ in range(2)][-1]
    sarl.train("--model er --seed 1 --disable_log 1")
    for scenario in ("class-il", "task-il"):
        (line,), matrix = logs(tmp_path / "results", scenario), result[scenario.replace("-", "_")]
        assert [line[f"accuracy_{j}_task2"] for j in (1, 2)] == matrix[1] and line["accmean_task1"] == matrix[0][0]
        assert line["backward_transfer"] == matrix[1][0] - matrix[0][0] and line["notes"] == "it's\n__import__('os')"


def test_parallel_runs_lose_no_line(sarl, tmp_path):
    result = sarl.train("--model er").result
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: write_logs(result | {"run_id": f"run{number}"}, tmp_path / "shared"), range(24)))
    assert sorted(line["sarl_run_id"] for line in logs(tmp_path / "shared")) == sorted(f"run{n}" for n in range(24))


def test_csv_log_writes_the_releases_files(sarl, tmp_path):
    result = sarl.train("--model er --csv_log --experiment_id mine --output_dir", tmp_path / "out").result
    folder, ((first,), last) = tmp_path / "out/results/class-il/seq-cifar10/er/mine", result["class_il"]
    (row,) = csv.DictReader((folder / "mean_accs.csv").read_text().splitlines())
    assert (float(row["task1"]), float(row["task2"]), row["model"]) == (first, np.mean(last), "er")
    assert np.loadtxt(folder / "task_performance.txt") == pytest.approx(np.array([[first, 0], last]), abs=0.005)


@pytest.mark.parametrize("form", ["bare", "checkpoint", "2020"])
def test_their_weights_load_and_ours_are_saved_under_their_keys(sarl, tmp_path, form):
    weights = resnet18(10, 2).state_dict()
    aliases = {"linear.weight": weights["classifier.weight"], "_features.0.weight": weights["conv1.weight"]}
    content = {
        "bare": weights,
        "checkpoint": {"model": {f"net.{key}": value for key, value in weights.items()}, "optimizer": {}, "args": {}},
        "2020": weights | aliases | {"layer1.0.kw1.duty_cycle": torch.zeros(2)},
    }
    torch.save(content[form], tmp_path / "theirs.pt")
    sarl.train("--model sgd --lr 1e-30 --save_model 1 --output_dir", tmp_path, "--loadcheck", tmp_path / "theirs.pt")
    saved = torch.load(tmp_path / "saved_models/seq-cifar10/cl/model.pt", weights_only=True)
    assert saved.keys() == weights.keys() and torch.equal(
        saved["layer3.0.conv1.weight"], weights["layer3.0.conv1.weight"]
    )


def test_inference_only_scores_a_checkpoint(sarl):
    trained = sarl.train("--model er")
    scored = sarl.attempt("--model er --inference_only 1 --loadcheck", trained.folder / "checkpoint.pt")
    assert scored.status == 0 and f"[Class-IL]: {trained.result['metrics']['class_il']:.2f} %" in scored.out
    assert "needs --loadcheck" in sarl.refused("--model er --inference_only 1")


def test_each_run_keeps_its_own_export_of_the_net_that_it_scores(sarl, tmp_path):
    flags = "--model clser --backbone mnistmlp --save_model 1 --output_dir", tmp_path
    runs = [sarl.train(*flags, f"--seed {seed}") for seed in (0, 1)]
    for run in runs:
        saved = torch.load(run.out.rpartition("Weights: ")[2].strip(), weights_only=True)["classifier.weight"]
        heads = {key: value for key, value in run.checkpoint["model"].items() if key.endswith("classifier.weight")}
        assert [key for key in heads if heads[key].equal(saved) and "plastic" not in key] == [
            "stable_model.classifier.weight"
        ]
