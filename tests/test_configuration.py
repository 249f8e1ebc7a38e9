"""Flags, configuration files and presets."""

import subprocess
import sys

import pytest
from runs import ROOT, words

from utils.experiments.configuration import resolve
from utils.parser import Parser


def config(*parts):
    return resolve(words(*parts)).config


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("seq-cifar10", (20, [15], [0.8], 0.5, 0.2)),
        ("seq-cifar100", (50, [35, 45], [0.9], 0.5, 0.5)),
        ("seq-cifar100 --buffer_size 500", (50, [35, 45], [0.9], 0.5, 0.2)),
        ("seq-tinyimg", (100, [70, 90], [0.9], 0.2, 0.2)),
        ("seq-tinyimg --buffer_size 500", (100, [70, 90], [0.9], 0.5, 0.5)),
        ("gcil-cifar100", (50, [35, 45], [0.7], 0.2, 0.2)),
        ("gcil-cifar100 --weight_dist longtail", (50, [35, 45], [0.7], 0.2, 0.5)),
    ],
)
def test_sarl_resolves_to_the_papers_settings(flags, expected):
    plan = resolve(words("--model sarl --dataset", flags))
    assert tuple(plan.config[name] for name in ("n_epochs", "lr_steps", "kw", "op_weight", "alpha")) == expected
    assert set(plan.presets.values()) == {"published"} and plan.notices == []


def test_a_preset_used_beyond_its_source_is_our_choice():
    assert resolve(words("--model derpp --dataset seq-cifar100")).presets["alpha"].startswith("our default")
    published = resolve(words("--model derpp --dataset seq-cifar100 --protocol mammoth --buffer_size 500"))
    assert published.presets["alpha"] == "published"


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("paper", (5, "cifar10", True, "all", 50, 64, 200, [35, 45], 0.1)),
        ("mammoth", (10, "own", False, "seen", 50, 64, 200, [35, 45], 0.1)),
        ("online", (10, "own", True, "all", 1, 20, 1000, [], 0.03)),
    ],
)
def test_protocols(protocol, expected):
    names = words("n_tasks normalisation drop_last class_il_over n_epochs num_filters buffer_size lr_steps lr")
    values = config("--model er --dataset seq-cifar100 --protocol", protocol)
    assert tuple(values[name] for name in names) == expected


def test_typed_beats_file_beats_preset(tmp_path):
    (tmp_path / "c.yaml").write_text("model: sarl\ndataset: seq-cifar100\nbuffer_size: 500\nlr: 1e-3\nn_epochs: 70\n")
    values = config("--config", tmp_path / "c.yaml", "--n-epochs=60")
    assert (values["n_epochs"], values["lr"], values["alpha"]) == (60, 0.001, 0.2)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf# mine\r\n\r\nlr_steps: [3, 4]\r\naugment: no\r\nlr: 0.010\r\nnotes:\r\n",
        "lr-steps:\n  - 3\n  - 4\n--augment: 0\nlr: '1e-2'\n".encode("utf-16"),
        b"---\n<<: {lr: 5, augment: False}\nlr_milestones: 3 4\nlr: .01",
    ],
)
def test_a_file_as_users_write_it_equals_the_typed_flags(tmp_path, content):
    (tmp_path / "c.yaml").write_bytes(content)
    typed = config("--model er --dataset seq-digits --lr_steps 3 4 --augment 0 --lr 0.01")
    assert config("--model er --dataset seq-digits --config", tmp_path / "c.yaml") | {"config": None} == typed


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("lr: 1\nlr: 2", "twice"),
        ("optim_wd: 1\noptim-wd: 2", "twice"),
        ("lr_steps: [1]\nlr_milestones: [2]", "twice"),
        ("n_epoch: 3", "did you mean --n_epochs"),
        ("lr: fast", "expected a number"),
        ("lr: [1, 2]", "lr takes one value"),
        ("lr: {a: 1}", "must be a value"),
        ("- lr", "must map"),
        ("lr: [1", "line"),
        ("a: &a [*a]", "contains itself"),
        (BOMB, "expands to more than"),
        ("#" * 300_000, "larger than"),
        ("lr: !!python/object/apply:print [1]", "only plain values"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_by_name(sarl, tmp_path, content, says):
    (tmp_path / "mine.yaml").write_text(content)
    line = sarl.refused("--model er --config", tmp_path / "mine.yaml")
    assert "mine.yaml" in line and says in line


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ("--model sral", "did you mean sarl?"),
        ("--dataset cifar100", "did you mean seq-cifar100?"),
        ("--backbone resnet", "did you mean resnet18?"),
        ("--bufer_size 3", "did you mean --buffer_size?"),
        ("--buffer 3", "did you mean --buffer_size?"),
        ("--teacher logit", "did you mean logits?"),
        ("--model er --sm_weight 1", "unknown flag --sm_weight"),
        ("--lr nan", "--lr: expected a number above 0"),
        ("--n_epochs 0", "--n_epochs: expected a whole number from 1"),
        ("--batch_size -1", "--batch_size: expected"),
        ("--buffer_size 0", "--buffer_size: expected"),
        ("--validation 100", "--validation: expected"),
        ("--n_tasks 11", "more than the 10 classes"),
        ("--kw 0.01", "leaves no winner"),
        ("--kw 0.9 0.9", "one value, or four"),
        ("--num_filters 100000", "GB of weights"),
        ("--device cuda:99", "not present"),
        ("--device gpu", "use cpu, cuda"),
        ("--optim_nesterov 1", "needs --optim_mom"),
        ("--dataset seq-folder", "needs --data_dir"),
        ("--dataset gcil-cifar100 --permute_classes", "--gil_seed"),
    ],
)
def test_a_mistake_is_refused_in_one_line_before_data_is_read(sarl, tmp_path, flags, says):
    assert says in sarl.refused("--model sarl --base_path", tmp_path / "absent", flags)
    assert list(tmp_path.iterdir()) == []


def test_a_buffer_that_cannot_fit_is_refused(sarl, monkeypatch):
    monkeypatch.setattr("utils.experiments.building.memory_of", lambda _: 8e9)
    assert "--buffer_size 1000000 needs 3.1 GB" in sarl.refused("--model er --buffer_size 1000000")


def test_flags_without_effect_are_reported(sarl, tmp_path):
    outcome = sarl.train("--model sgd --buffer_size 5 --kw 0.5 0.5 0.5 0.5 --lr_steps 9 --dry_run")
    for phrase in ("--buffer_size is ignored", "--kw is ignored", "--lr_steps 9 is never reached"):
        assert phrase in outcome.err
    assert "lr=0.1" in outcome.out and list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_folder_depends_on_what_affects_the_outcome_and_on_nothing_else():
    def name(flags="", data="a" * 16):
        return resolve(words("--model sarl --dataset seq-cifar10", flags)).folder(data).name

    assert name() == name("--kw 0.8 0.8 0.8 0.8 --seed 0 --stop_after 5 --notes x --threads 1 --model SARL")
    others = [name(flags) for flags in ("", "--seed 1", "--kw 0.9", "--lr_steps", "--precision bf16", "--validation")]
    assert len({*others, name(data="b" * 16)}) == 7


def test_help_imports_no_torch_and_a_method_adds_its_flags(sarl):
    code = "import sys, main; main.main(['--help']); assert 'torch' not in sys.modules"
    assert (
        "--n_epochs"
        in subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True, capture_output=True).stdout.decode()
    )
    assert all(flag in sarl("--model sarl --help").out for flag in ("--op_weight", "--kw_local"))
    assert "did you mean sweep?" in sarl("swep").err


@pytest.mark.slow
def test_a_reader_that_leaves_early_gets_no_traceback():
    command = [sys.executable, "main.py", "report", "docs/results/main"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.close()
        assert (run.stderr.read(), run.wait()) == (b"", 141)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ("--model DER++", "--model derpp"),
        ("--model ER-ACE --dataset Seq-CIFAR10", "--model er_ace --dataset seq-cifar10"),
        ("--protocol Online --precision FP32 --LR 0.5", "--protocol online --lr 0.5"),
        ("--lr_steps 35,45", "--lr_steps 35 45"),
        ("--lr_steps [35, 45] --kw 0.8,0.8,0.9,0.9", "--lr_steps 35 45 --kw 0.8 0.8 0.9 0.9"),
        ("--buffer_size 1,000 --n_epochs 1e2 --lr 0,03", "--buffer_size 1000 --n_epochs 100 --lr 0.03"),
        ("--validation 10% --kw 70%", "--validation 10 --kw 0.7"),
        ("--validation 0.5%", "--validation 0.005"),
        ("--augment off --joint ON", "--augment 0 --joint 1"),
    ],
)
def test_flags_as_people_type_them_mean_what_they_say(typed, plain):
    assert config("--model sarl --dataset seq-digits", typed) == config("--model sarl --dataset seq-digits", plain)


def test_values_of_a_users_own_type_keep_their_spaces_and_commas():
    parser = Parser()
    parser.add_argument("--pairs", nargs="+", type=lambda text: text.split(","))
    assert parser.parse(["--pairs", "1,2", "a b,c"]).pairs == [["1", "2"], ["a b", "c"]]


@pytest.mark.parametrize("flags", ["--lr 1,000", "--lr_steps 1,000", "--n_epochs 2,5", "--n_epochs 10%"])
def test_an_ambiguous_number_is_refused(sarl, flags):
    assert flags.split()[0] in sarl.refused("--model sgd", flags)


def test_a_config_file_may_say_off_and_must_be_unicode(sarl, tmp_path):
    (tmp_path / "c.yaml").write_text("augment: off")
    assert config("--model er --dataset seq-digits --config", tmp_path / "c.yaml")["augment"] is False
    (tmp_path / "c.yaml").write_bytes("lr: 1\nnotes: café\n".encode("cp1252"))
    assert "line 2 is not UTF-8: save the file as UTF-8" in sarl.refused("--model er --config", tmp_path / "c.yaml")
