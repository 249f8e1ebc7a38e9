"""The switches that any method can take: each against a literal formula, then together in whole runs."""

import copy
import json

import pytest
import torch
import torch.nn.functional as F
from graph_fixtures import Cuda, path_of, register_small_net
from runs import assert_same_run, begin_task, train_task
from torch import nn

import models
from datasets.utils.views import Recipe, StrongAugmentation, distort
from models.er import Er
from models.utils.muon import Muon, hidden_weights, orthogonalise
from models.utils.readout import BalancedHead, rotations
from utils.engine.flops import FlopCount

ALL = "--optimizer muon --average_weights 0.9 --readout mix --logit_adjustment --augment strong"
SMALL = "--backbone small --batch_size 3 --buffer_size 6"


@pytest.fixture(autouse=True)
def small_net(monkeypatch):
    register_small_net(monkeypatch)


def own(monkeypatch, **body):
    """`--model own`: ER, with these methods."""
    monkeypatch.setitem(models._registered, "own", type("Own", (Er,), {"NAME": "own"} | body))
    return "--model own"


def steps(model):
    """Begin the next task, and stop after each step with its batch."""
    begin_task(model)
    model.meta_begin_epoch(0, model.dataset)
    for batch in model.dataset.train_loader:
        model.meta_observe(*batch)
        model.count_step()
        yield batch


def literal_direction(update):
    z = update.reshape(len(update), -1)
    z, tall = z / (z.norm() + 1e-7), z.shape[0] > z.shape[1]
    z = z.T if tall else z
    for _ in range(3):
        a = z @ z.T
        z = 3.4445 * z + (-4.7750 * a + 2.0315 * a @ a) @ z
    return (z.T if tall else z).reshape(update.shape)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_muon_matches_its_formula(float64, layout):
    torch.manual_seed(0)
    shapes = (3, 6, 1), (6, 6, 3), (6, 6, 3), (6, 4, 1)
    blocks = [nn.Sequential(nn.Conv2d(*shape), nn.BatchNorm2d(shape[1])) for shape in shapes]
    net = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(16, 5), nn.Linear(5, 3)).to(memory_format=layout)
    blocks[3].eval()  # so the scale of its convolution matters
    optimiser = Muon(net.parameters(), net, muon_lr=0.04, muon_momentum=0.8, lr=0.1, weight_decay=0.01)
    expected = {name: p.detach().clone() for name, p in net.named_parameters()}
    velocities = dict.fromkeys(["0.0.weight", "1.0.weight", "2.0.weight", "3.0.weight", "5.weight"], 0)
    for _ in range(3):
        optimiser.zero_grad()
        net(torch.randn(4, 3, 6, 6)).square().sum().backward()
        gradients = {name: p.grad.clone() for name, p in net.named_parameters()}
        optimiser.step()
        for name, gradient in gradients.items():
            weight = expected[name]
            if name in velocities:
                velocities[name] = 0.8 * velocities[name] + gradient
                weight = weight * len(weight) ** 0.5 / weight.norm() if name < "3" else weight
                expected[name] = weight - 0.04 * literal_direction(gradient + 0.8 * velocities[name])
            else:
                expected[name] = weight - 0.1 * (gradient + 0.01 * weight)
        torch.testing.assert_close(dict(net.named_parameters()), expected)
        torch.testing.assert_close({name: p.grad for name, p in net.named_parameters()}, gradients)


@pytest.mark.parametrize("shape", [(2, 256, 600), (1, 300, 256), (1, 256, 256)])
def test_large_matrices_get_the_same_direction_and_flops_on_every_processor(monkeypatch, shape):
    updates, flops = torch.randn(shape, generator=torch.Generator().manual_seed(0)), set()
    expected = torch.stack([literal_direction(update) for update in updates.double()]).float()
    for capability in ("AVX2", "AVX512"):
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda capability=capability: capability)
        with FlopCount() as count:
            torch.testing.assert_close(orthogonalise(updates), expected)
        flops.add(count.total)
    side, length = sorted(shape[1:])
    assert flops == {len(updates) * 2 * side**2 * (2 * length + 9 * side)}


def test_muon_takes_every_convolution_of_a_resnet_whatever_its_head(sarl):
    net = sarl.build("--model er").net
    for head in (net.classifier, nn.Identity(), nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 10))):
        net.classifier = head
        assert hidden_weights(net) == {p: True for p in net.parameters() if p.ndim == 4}


def test_the_schedule_scales_both_of_muons_learning_rates(sarl):
    model = sarl.build(SMALL, "--model er --optimizer muon --lr 0.5 --muon_lr 0.2 --lr_steps 1 --n_epochs 2")
    begin_task(model)
    model.set_learning_rate(1, 2)
    assert [group["lr"] for group in model.opt.param_groups] == pytest.approx([0.05, 0.02])


def test_the_average_matches_its_formula_and_is_what_is_scored(sarl, float64):
    model = sarl.build(SMALL, "--model er --average_weights 0.6")
    expected, n = {name: 0 for name, _ in model.net.named_parameters()}, 0
    for _ in range(2):
        for _ in steps(model):
            n += 1
            for name, weight in model.net.named_parameters():
                expected[name] += max(0.4, 2 / (n + 1)) * (weight.detach() - expected[name])
        model.meta_end_task(model.dataset)
    average, images = model.eval().scored_net(), model.buffer.get_all_data(model.transform.normalize)[0]
    torch.testing.assert_close(dict(average.named_parameters()), expected)
    maps = average.conv(images)
    torch.testing.assert_close(average.norm.running_mean, maps.mean((0, 2, 3)))
    torch.testing.assert_close(average.norm.running_var, maps.var((0, 2, 3)))
    assert average.norm.momentum == 0.1 and not torch.allclose(average(images), model.net(images))
    torch.testing.assert_close((model(images), model.features(images)), average(images, "both"))


def test_the_average_follows_a_new_head_and_a_correction_at_the_tasks_end(sarl, monkeypatch):
    def grow(self, _):
        self.net.classifier = nn.Linear(8, self.n_seen_classes)

    def correct(self, _):
        self.net.classifier.bias.data.fill_(7)

    model = sarl.build(SMALL, own(monkeypatch, begin_task=grow, end_task=correct), "--average_weights 0.9")
    train_task(model)
    train_task(model)
    head = model.scored_net().classifier
    assert head.bias.tolist() == [7] * 4 and not head.weight.equal(model.net.classifier.weight)


def test_logit_adjustment_matches_its_formula(sarl, float64, monkeypatch):
    model = sarl.build(SMALL, "--model sgd --logit_adjustment 0.5")
    prior, before = torch.zeros(10), copy.deepcopy(model.net)
    for _ in range(2):
        for inputs, labels, _ in steps(model):
            prior = 0.8 * prior + 0.2 * labels.bincount(minlength=10) / len(labels)
            expected = F.cross_entropy(before(inputs) + 0.5 * (prior + 1e-4).log(), labels)
            torch.testing.assert_close(model.loss_terms["stream"], expected)
            before = copy.deepcopy(model.net)
        model.meta_end_task(model.dataset)
    torch.testing.assert_close(model.loss(model(inputs), labels), F.cross_entropy(before(inputs), labels))


def test_logit_adjustment_counts_the_labels_of_all_of_a_steps_losses(sarl):
    loss, logits = sarl.build(SMALL, "--model er --logit_adjustment").loss, torch.zeros(3, 10)
    with loss.step():
        loss(logits, torch.tensor([0, 0, 1]))
        loss(logits[:1, :4], torch.tensor([3]))
    assert loss.prior[:5].tolist() == pytest.approx([0.1, 0.05, 0, 0.05, 0])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ncm", "lda", "mix"])
def test_readouts_match_their_formulas(sarl, float64, kind):
    model = sarl.build(SMALL, "--model er --buffer_size 20 --stop_after 3 --readout", kind)
    train_task(model)
    train_task(model)
    net, x = model.eval().net, torch.randn(5, 3, 32, 32)
    images, labels = model.buffer.get_all_data(model.transform.normalize)
    a, labels = F.normalize(net(torch.cat([images, images.flip(3)]), "features")), labels.repeat(2)
    means, query = torch.stack([a[labels == c].mean(0) for c in range(4)]), F.normalize(net(x, "features"))
    covariance = (a - means[labels]).T @ (a - means[labels]) / len(a)
    sphere = covariance.trace() / 8 * torch.eye(8)
    precision = (sphere if kind == "ncm" else (covariance + sphere) / 2).inverse()
    scores = torch.stack([query @ precision @ mean - mean @ precision @ mean / 2 for mean in means], 1)
    torch.testing.assert_close(model(x)[:, :4], net(x)[:, :4] + 0.3 * scores if kind == "mix" else scores)
    assert model(x)[:, 4:].isneginf().all()
    assert kind != "ncm" or model(x).argmax(1).equal(torch.cdist(query, means).argmin(1))
    next(steps(model))
    assert model.eval()(x).equal(net(x)), "within a task, the fitted read-out lacks the new classes"


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--task_sizes 3 1 4 2", "--task_sizes 3 1 4 2 --average_weights 0.9"])
def test_the_balanced_readout_gives_each_task_its_share_of_the_rotated_buffer(sarl, float64, flags):
    model = sarl.build(SMALL, "--model er --buffer_size 20 --stop_after 3 --readout balanced", flags)
    for _ in range(3):
        train_task(model)
    images, _ = model.eval().buffer.get_all_data(model.transform.normalize)
    turned = torch.cat([view.rot90(k, (2, 3)) for view in (images, images.flip(3)) for k in (1, 2, 3)])
    sizes, plain = [3, 1, 4, 2], model.scored_net()(turned)

    def shares(logits):
        return [part.sum().item() for part in logits.softmax(1).mean(0).split(sizes)]

    assert shares(model(turned)) == pytest.approx([3 / 8, 1 / 8, 4 / 8, 0])
    assert shares(plain) != pytest.approx([3 / 8, 1 / 8, 4 / 8, 0], abs=0.01)
    for offsets in (model(turned) - plain).split(sizes, 1)[:3]:
        torch.testing.assert_close(offsets, offsets[0, 0].expand_as(offsets))


@pytest.mark.parametrize("bias", [2.0, 200.0])
def test_the_balanced_head_takes_a_planted_bias_away_and_puts_a_recurring_class_in_its_last_task(bias):
    fair = torch.randn(50, 6, generator=torch.Generator().manual_seed(0))
    fair = torch.cat([fair.roll(shift, 1) for shift in range(6)])  # every class has the same logits
    biased = fair + bias * torch.tensor([0, 1, 0, 0.5, 1, 1])
    head = BalancedHead([[0, 1, 2], [4], [3], [1, 4, 5]], biased)
    torch.testing.assert_close(head(biased, None).softmax(1), fair.softmax(1), atol=1e-4, rtol=0)


def test_rotations_keep_the_shape_of_images_that_are_not_square():
    images = torch.arange(6.0).view(1, 1, 2, 3)
    assert [view.flatten().tolist() for view in rotations(images)] == [[5, 4, 3, 2, 1, 0]]


def test_strong_augmentation_is_the_recipe_of_the_views_with_draws_made_in_advance():
    torch.manual_seed(0)
    strong, images, made = StrongAugmentation(flip=True), torch.rand(40, 3, 8, 8), []

    def uniform(images, low, high, *shape):
        made.append(torch.rand(len(images), *shape))
        return low + (high - low) * made[-1]

    expected = distort(images, Recipe(), True, uniform)
    draws = torch.cat([values.view(40, -1) for values in made], 1)
    assert draws.shape == strong.draw(40, "cpu").shape
    torch.testing.assert_close(strong(images, draws), expected)
    torch.testing.assert_close(strong(images[5:9], draws[5:9]), expected[5:9])


def test_strong_augmentation_of_the_stream_depends_on_the_seed_alone(sarl):
    def first_batch(flags):
        model = sarl.build(SMALL, "--model er", flags)
        begin_task(model)
        torch.seed()
        return next(model.dataset.train_loader.batches(torch.Generator().manual_seed(0)))[0]

    assert first_batch("--augment strong").equal(first_batch("--augment strong"))
    assert not first_batch("--augment strong").equal(first_batch("--augment 1"))


@pytest.mark.slow
@pytest.mark.parametrize("model", ["derpp", "sarl_plus --protocol online --rotations 1"])
def test_all_switches_resume_exactly_and_replay_from_a_graph(sarl, monkeypatch, model):
    flags = SMALL, "--model", model, ALL
    straight, first = sarl.train(*flags), sarl.train(*flags, "--stop_after 1", results="first")
    assert_same_run(straight, sarl.train(*flags, "--loadcheck", first.folder, results="resumed"))
    assert straight.result["cost"]["networks"] == 2
    Cuda(monkeypatch)
    captured = sarl.train(*flags, results="captured")
    assert path_of(captured) == ("cuda graph", [])
    monkeypatch.setattr("utils.engine.steps.GraphSteps._is_steady", lambda *_: False)
    assert_same_run(captured, sarl.train(*flags, results="eager"))


@pytest.mark.slow
@pytest.mark.parametrize("fitted", ["lda", "balanced"])
def test_evaluate_tries_another_readout(sarl, fitted):
    flags = "--model er --dataset seq-digits --backbone mnistmlp --buffer_size 20 --average_weights 0.9", "--lr 0.1"
    runs = {kind: sarl.train(*flags, "--readout", kind) for kind in ("linear", fitted)}
    assert runs["linear"].result["class_il"] != runs[fitted].result["class_il"]
    for kind, other in (("linear", fitted), (fitted, "linear")):
        assert sarl("evaluate", runs[other].folder, "--readout", kind).out == sarl("evaluate", runs[kind].folder).out
    outcome = sarl("evaluate", sarl.train(SMALL, "--model sgd").folder, "--readout", fitted)
    assert outcome.status == 2 and f"--model sgd cannot take --readout {fitted}" in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "switch"),
    [
        ("sgd", "--readout ncm"),
        ("fdr", "--readout lda"),
        ("dri", "--readout mix"),
        ("clser", "--average_weights 0.9"),
        ("la_maml", "--optimizer muon"),
        ("co2l", "--logit_adjustment"),
        ("ocm", "--augment strong"),
    ],
)
def test_a_method_refuses_by_name_what_it_cannot_take(sarl, model, switch):
    assert f"--model {model} cannot take {switch.split()[0]}" in sarl.refused("--model", model, switch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("switch", "hook"),
    [
        ("--logit_adjustment", lambda self, _: setattr(self, "loss", F.cross_entropy)),
        ("--optimizer muon", lambda self, _: setattr(self, "opt", torch.optim.SGD(self.net.parameters(), 0.1))),
        ("--readout lda", lambda self, _: setattr(self.buffer, "add_data", lambda *_: None)),
    ],
)
def test_a_switch_that_an_own_method_bypasses_is_refused(sarl, monkeypatch, switch, hook):
    outcome = sarl.attempt(SMALL, own(monkeypatch, begin_task=hook), switch)
    assert outcome.status == 2 and f"--model own cannot take {switch}" in outcome.err


def test_a_methods_own_flag_of_the_same_name_is_no_switch(sarl, monkeypatch):
    def get_parser(parser):
        Er.get_parser(parser).add_argument("--logit_adjustment", type=float, default=1.0)

    assert sarl.build(SMALL, own(monkeypatch, get_parser=staticmethod(get_parser))).loss is F.cross_entropy


@pytest.mark.slow
def test_augment_is_still_recorded_as_true_or_false(sarl):
    values = [sarl.build(SMALL, "--model er --augment", level).args.augment for level in ("", "0", "1", "strong")]
    assert json.dumps(values) == '[true, false, true, "strong"]'
