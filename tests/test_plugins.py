"""A user's own files: what they import, what they inherit, what they keep, and how their errors are shown."""

import signal
import textwrap

import pytest
import torch
from runs import assert_same_run

from models.utils.continual_model import ContinualModel
from utils.args import OPTIONAL_FEATURES

METHOD = '''
import numpy as np
import torch

from models.utils.continual_model import ContinualModel
from utils.args import add_rehearsal_args
from utils.buffer import Buffer
{head}

class Mine(ContinualModel):
    """{doc}"""

    @staticmethod
    def get_parser(parser):
        add_rehearsal_args(parser)
        parser.add_argument("--p-gamma", type=float, default=1.0)
        return parser

    def observe(self, inputs, labels, not_aug_inputs{arguments}):
        loss = {weight} * self.loss(self.net(inputs), labels)
        self.opt.zero_grad()
        loss.backward()
        self.opt.step()
        return loss.item()

{body}
'''


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))


@pytest.fixture
def mine(tmp_path):
    """Writes a method, and gives the flags that run it."""

    def make(head="", body="", weight="1", arguments="", doc="A method.", folder="mine"):
        body = textwrap.indent(textwrap.dedent(body), "    ")
        write(tmp_path / folder / "mine.py", METHOD.format(**locals()))
        return "--model mine --backbone mnistmlp --models_dir", tmp_path / folder

    return make


def stopped_in_second_task(sarl, monkeypatch, *flags):
    count = ContinualModel.count_step
    with monkeypatch.context() as patch:
        stop = lambda self: count(self) or (self.current_task and signal.raise_signal(signal.SIGTERM))  # noqa: E731
        patch.setattr(ContinualModel, "count_step", stop)
        outcome = sarl.attempt(*flags)
    assert outcome.status == 128 + signal.SIGTERM
    return outcome


@pytest.mark.slow
def test_a_file_gets_the_real_classes_and_the_fast_path_whatever_its_text_says(sarl, mine):
    body = """
    def task_report(self):  # .view, create_graph, self.cpt
        sizes = [len(loader.dataset) for loader in self.dataset.test_loaders]
        return {"classes": [type(self).__base__.__name__, Buffer.__name__], "test_sets": sizes}
    """
    flags = *mine(body=body, weight="torch.ones(1).view(())"), "--backbone resnet18"
    ours, theirs = sarl.train("--model sgd --lr 0.03"), sarl.train(*flags)
    assert theirs.result["method"][-1] == {"classes": ["ContinualModel", "Buffer"], "test_sets": [4, 4]}
    assert theirs.result["environment"]["step_path"] == ours.result["environment"]["step_path"]
    torch.testing.assert_close(theirs.checkpoint["model"], ours.checkpoint["model"], rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "file", "line"),
    [
        ("mine", "mine/helpers.py", "from helpers import x"),
        ("mine", "mine/lib/deep.py", "import lib.deep; x = lib.deep.x"),
        ("mine", "mine/helpers.py", "from .helpers import x"),
        ("mine", "mine/utils.py", "from utils import x"),
        ("fork/models", "fork/utils/my_loss.py", "from utils.my_loss import x"),
        ("fork/models", "fork/utils/buffer.py", "from utils.buffer import x"),
        ("fork/models", "fork/losses/__init__.py", "from losses import x"),
    ],
)
def test_the_files_that_it_imports_are_loaded_hashed_and_kept(sarl, mine, tmp_path, folder, file, line):
    flags = *mine(line, weight="x", folder=folder), "--stop_after 1"
    write(tmp_path / file, "x = 0\nBuffer = None")
    first = sarl.train(*flags)
    write(tmp_path / file, "x = 1")
    assert first.result["epochs"][0]["loss"] == 0 < sarl.train(*flags).result["epochs"][0]["loss"]
    again = sarl.train("--model mine --backbone mnistmlp --stop_after 1 --models_dir", first.folder / "source")
    assert again.folder == first.folder


def test_comments_docstrings_and_the_place_do_not_make_another_run(sarl, mine):
    first = sarl.train(*mine(), "--stop_after 1")
    again = sarl.train(*mine("# a comment", doc="Other words.", weight="(1\n)", folder="moved"), "--stop_after 1")
    assert "already finished" in again.out and again.folder == first.folder


@pytest.mark.slow
def test_models_dir_can_be_repeated_and_the_first_wins(sarl, mine, tmp_path):
    net = """
    from torch import nn
    from backbone import register_backbone

    @register_backbone("plain")
    def plain(num_classes):
        return nn.Sequential(nn.Flatten(), nn.Linear(3072, 5), nn.ReLU(), nn.Linear(5, num_classes))
    """
    write(tmp_path / "my nets" / "plain.py", net)
    flags = *mine(weight="0"), *mine(folder="second")[:2], "--backbone plain --models_dir", tmp_path / "my nets"
    outcome = sarl.train(*flags)
    assert outcome.result["epochs"][0]["loss"] == 0 and "in place of" in outcome.err
    assert sarl.train(*flags, "--model sarl").result["config"]["source_hash"].startswith("backbone:")


@pytest.mark.slow
def test_a_subclass_inherits_its_parents_presets_and_its_own_beat_them(sarl, tmp_path):
    write(tmp_path / "mine/my_sarl.py", "from models.sarl import Sarl\nclass MySarl(Sarl): pass")
    command = "--model my_sarl --dataset seq-cifar10 --dry_run --models_dir", tmp_path / "mine"
    assert all(value in sarl(*command).out for value in ("n_epochs=20", "alpha=0.2", "kw=0.8", "inherited from sarl"))
    write(tmp_path / "mine/config/my_sarl.yaml", "- set: {alpha: 0.3}")
    assert all(value in sarl(*command).out for value in ("n_epochs=20", "alpha=0.3"))


def test_a_flag_declared_with_a_hyphen_is_set(sarl, mine):
    assert [sarl.build(*mine(), flag).args.p_gamma for flag in ("--p-gamma 2", "--p_gamma=50%")] == [2, 0.5]


@pytest.mark.slow
def test_own_flags_with_the_names_of_optional_features_leave_those_off(sarl, mine):
    body = f"""
    @staticmethod
    def get_parser(parser):
        add_rehearsal_args(parser)
        for name in {OPTIONAL_FEATURES}:
            parser.add_argument("--" + name, type=float, default=0.5)
    """
    plain = sarl.train(*mine(folder="plain"))
    taken = sarl.train(*mine(body=body), "--increment 3")
    assert (taken.result["config"]["increment"], taken.result["config"]["freeze"]) == (3, 0.5)
    assert taken.result["class_il"] == plain.result["class_il"]
    torch.testing.assert_close(taken.checkpoint["model"], plain.checkpoint["model"], rtol=0, atol=0)
    assert sarl("evaluate", taken.folder, "--models_dir", mine(body=body)[1]).status == 0


def test_a_backbones_parameter_may_be_called_freeze(sarl, tmp_path):
    net = """
    from torch import nn
    from backbone import register_backbone

    @register_backbone("slim")
    def slim(num_classes: int, freeze: int = 7):
        return nn.Sequential(nn.Flatten(), nn.Linear(3072, freeze), nn.Linear(freeze, num_classes))
    """
    write(tmp_path / "nets" / "slim.py", net)
    for flag, width in (("", 7), ("--freeze 5", 5)):
        model = sarl.build("--model sgd --backbone slim --models_dir", tmp_path / "nets", flag)
        assert model.net.feature_dim == width and all(p.requires_grad for p in model.net.parameters())


@pytest.mark.parametrize("place", ["head", "body"])
def test_an_error_before_training_shows_its_traceback(sarl, mine, place):
    code = {
        "head": "np.zeross(1)",
        "body": "def __init__(self, *args, **kwargs):\n    super().__init__(*args, **kwargs); self.nett",
    }
    outcome = sarl.attempt(*mine(**{place: code[place]}))
    assert outcome.status == 2 and "Traceback" in outcome.err and code[place].split()[-1] in outcome.err
    assert "mine.py line" in outcome.err.splitlines()[-1]


def test_a_typo_in_a_step_keeps_its_traceback(sarl, mine):
    with pytest.raises(AttributeError, match="nett"):
        sarl.attempt(*mine(weight="self.nett"))


def test_an_argument_that_no_step_passes_is_refused_by_name(sarl, mine):
    line = sarl.refused(*mine(arguments=", task_id"))
    assert "mine.py" in line and "task_id" in line


@pytest.mark.slow
def test_a_layer_stays_in_the_mode_that_the_method_set(sarl, mine):
    body = """
    def end_task(self, dataset):
        self.net.bn1.eval()
    """
    weights = sarl.train(*mine(body=body), "--backbone resnet18").checkpoint["model"]
    assert [int(weights[f"net.{name}.num_batches_tracked"]) for name in ("bn1", "layer1.0.bn1")] == [2, 4]


@pytest.mark.slow
@pytest.mark.parametrize("draw", ["np.random.default_rng(0)", "__import__('random').Random(0)"])
@pytest.mark.parametrize("hook", ["__init__", "meta_begin_task"])
def test_a_generator_in_an_attribute_resumes_exactly(sarl, mine, monkeypatch, draw, hook):
    body = f"def {hook}(self, *args, **kwargs):\n    super().{hook}(*args, **kwargs)\n    self.draws = {draw}"
    flags = mine(body=body, weight="self.draws.random()")
    assert "cannot be resumed" not in stopped_in_second_task(sarl, monkeypatch, *flags).err
    assert_same_run(sarl.train(*flags), sarl.train(*flags, results="straight"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "made", "says"),
    [
        ("DRAWS = np.random.default_rng(0)", "DRAWS.random", "DRAWS is a global"),
        ("", "np.random.default_rng(0).random", "model.draw is a"),
        ("", "(lambda draws: lambda: draws.random())(np.random.default_rng(0))", "model.draw is a function"),
    ],
)
def test_a_generator_out_of_reach_is_never_resumed_wrongly(sarl, mine, monkeypatch, head, made, says):
    body = f"def __init__(self, *args, **kwargs):\n    super().__init__(*args, **kwargs)\n    self.draw = {made}"
    flags = mine(head, body, weight="self.draw()")
    assert says in stopped_in_second_task(sarl, monkeypatch, *flags).err and says in sarl.refused(*flags)


@pytest.mark.slow
def test_the_export_is_the_net_that_forward_scores(sarl, mine, tmp_path):
    body = """
    def end_task(self, dataset):
        self.first = getattr(self, "first", None) or __import__("copy").deepcopy(self.net)

    def forward(self, x):
        return self.first(x)
    """
    weights = sarl.train(*mine(body=body), "--save_model 1 --output_dir", tmp_path).checkpoint["model"]
    saved = torch.load(tmp_path / "saved_models/seq-cifar10/cl/model.pt")["classifier.weight"]
    assert saved.equal(weights["first.classifier.weight"]) and not saved.equal(weights["net.classifier.weight"])
