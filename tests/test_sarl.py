"""SARL's terms and boundaries against literal versions, in the cases that the traces do not reach."""

import copy

import pytest
import torch
import torch.nn.functional as F
from graph_fixtures import register_small_net
from runs import begin_task, train_task

pytestmark = pytest.mark.usefixtures("float64")
FLAGS = "--model sarl --n_epochs 2 --warmup_epochs 0 --augment 0 --stop_after 3"
SMALL = "--backbone small --num_filters 4"  # with the 16 features of the tiny ResNet, at a fraction of its time


@pytest.fixture(autouse=True)
def small_net(monkeypatch):
    register_small_net(monkeypatch)


def d(u, v):
    return ((u - v) ** 2).mean()


def class_means(a, labels):
    return {c: a[labels == c].mean(0) for c in set(labels.tolist())}


def literal_prototype_loss(a, labels, prototypes):
    return sum(d(mean, prototypes[c]) for c, mean in class_means(a, labels).items() if c in prototypes)


def literal_semantic_loss(a, labels, prototypes, similar):
    new = {c: mean for c, mean in class_means(a, labels).items() if c not in prototypes}
    loss = 0
    for c, mean in new.items():
        distances = {j: d(mean, other) for j, other in (prototypes | new).items() if j != c}
        far = sum(distance for j, distance in distances.items() if not similar[c][j])
        if far != 0:
            loss = loss + sum(distance for j, distance in distances.items() if similar[c][j]) / far
    return loss


@pytest.mark.slow
def test_losses_and_gradients_match_literal_formulas(sarl):
    """Random batches have absent classes, single classes, recurring old classes and empty denominators."""
    model = sarl.build(SMALL, FLAGS)
    torch.manual_seed(0)
    for _ in range(150):
        size, classes = (int(torch.randint(1, high, ())) for high in (12, 11))
        a, labels = torch.rand(size, 16, requires_grad=True), torch.randint(classes, (size,))
        model.old, model.similar = torch.rand(10) < torch.rand(()), torch.rand(10, 10) < 1.2 * torch.rand(())
        model.prototypes = torch.rand(10, 16) * model.old[:, None]
        stored = {c: model.prototypes[c] for c in range(10) if model.old[c]}
        for ours, literal in (
            (model.prototype_loss(a, labels), literal_prototype_loss(a, labels, stored)),
            (model.semantic_loss(a, labels), literal_semantic_loss(a, labels, stored, model.similar)),
        ):
            literal = literal + 0 * a.sum()
            torch.testing.assert_close(ours, literal)
            torch.testing.assert_close(torch.autograd.grad(ours, a), torch.autograd.grad(literal, a))


def test_zero_features_give_finite_losses_and_gradients(sarl):
    model, features = sarl.build(SMALL, FLAGS), torch.zeros(3, 16, requires_grad=True)
    model.old[0] = True
    a, labels = F.normalize(features), torch.tensor([0, 1, 2])
    loss = model.semantic_loss(a, labels) + model.prototype_loss(a, labels)
    assert loss == 0 and torch.autograd.grad(loss, features)[0].isfinite().all()


def step_in_second_task(model, epoch):
    begin_task(model)
    model.end_epoch(0, model.dataset)
    model.similar[2:4, 0], model.similar[2:4, 1] = True, False
    batch = next(iter(model.dataset.train_loader))
    model.meta_observe(*batch[:3], epoch=epoch, logits=batch[3] if len(batch) > 3 else None)
    return batch


def test_each_weight_scales_its_own_term_and_changes_the_update(sarl):
    trained = sarl.build(SMALL, FLAGS)
    train_task(trained)

    def step(**changes):
        model = copy.deepcopy(trained)
        vars(model.args).update(changes)
        torch.manual_seed(0)
        step_in_second_task(model, epoch=1)
        return model.loss_terms, model.net.get_params()

    terms, weights = step()
    names = {"alpha": "replay_logits", "beta": "teacher", "op_weight": "prototype", "sm_weight": "semantic"}
    for flag, term in names.items():
        doubled, other_weights = step(**{flag: 2 * getattr(trained.args, flag)})
        assert terms[term] > 0 and not torch.equal(weights, other_weights)
        torch.testing.assert_close(doubled, terms | {term: 2 * terms[term]})
        assert step(**{flag: 0})[0].get(term, 0) == 0
    widths = {"replay_logits": 10, "teacher": 10, "prototype": 16}
    torch.testing.assert_close(step(distance="sum")[0], {k: v * widths.get(k, 1) for k, v in terms.items()})


REPLAY = {"stream", "replay", "replay_logits", "prototype"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "first_task", "warm_up"),
    [
        ("", REPLAY, REPLAY),
        ("--first_task_replay 0", {"stream"}, REPLAY),
        ("--warmup_losses stream", REPLAY, {"stream"}),
        ("--warmup_losses all", REPLAY, REPLAY | {"teacher"}),
    ],
)
def test_readings_of_the_paper_switch_terms(sarl, flags, first_task, warm_up):
    model = sarl.build(SMALL, FLAGS, flags)
    train_task(model)
    assert set(model.loss_terms) == first_task
    step_in_second_task(model, epoch=0)
    assert set(model.loss_terms) == warm_up
    step_in_second_task(model, epoch=1)
    assert set(model.loss_terms) == REPLAY | {"teacher", "semantic"}


def test_logits_teacher_keeps_no_net_and_stores_the_logits_before_the_task(sarl):
    model = sarl.build(SMALL, FLAGS, "--teacher logits --augment 1")
    train_task(model)
    before = copy.deepcopy(model.net)
    inputs, _, raw, logits = step_in_second_task(model, epoch=1)
    assert model.teacher is None
    torch.testing.assert_close(logits, before.eval()(model.dataset.get_normalization_transform()(raw)))
    torch.testing.assert_close(model.loss_terms["teacher"], F.mse_loss(before.train()(inputs), logits))


def test_prototypes_of_recurring_classes_pool_all_their_tasks(sarl):
    model = sarl.build(SMALL, FLAGS, "--dataset gcil-cifar100 --epoch_size 8 --phase_class_upper 4 --batch_size 3")
    model.dataset.tasks[1] = model.dataset.tasks[0]
    features, labels = [], []
    for _ in range(3):
        train_task(model)
        inputs, targets, _ = model.dataset.train_loader.dataset.batch(slice(None))
        features.append(F.normalize(copy.deepcopy(model.net).eval().features(inputs)))
        labels.append(targets)
    means = class_means(torch.cat(features), torch.cat(labels))
    assert model.old.nonzero().flatten().tolist() == sorted(means)
    for c, mean in means.items():
        torch.testing.assert_close(model.prototypes[c], mean)


def test_online_sets_are_formed_when_a_class_first_appears_and_then_stay(sarl):
    model = sarl.build(SMALL, "--model sarl_online")
    axis = torch.eye(16)
    model.current_task, model.old[0], model.prototypes[0] = 1, True, axis[0]
    model.note_features(axis[[0]], torch.tensor([2]))
    model.note_features(axis[[0, 1, 1, 1, 1]], torch.tensor([4, 3, 3, 3, 3]))
    model.note_features(axis[[1] * 9], torch.tensor([2] * 9))
    assert model.task_report()["similar_classes"] == {"bird": ["airplane"], "cat": [], "deer": ["airplane", "bird"]}


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["sarl --n_epochs 2 --warmup_epochs 1", "sarl_online --warmup_iters 2"])
def test_a_warm_up_that_never_ends_is_reported(sarl, flags):
    assert (
        "L_SM (--sm_weight) and the teacher's term (--beta) will never be on" in sarl.train(SMALL, "--model", flags).err
    )


@pytest.mark.slow
def test_result_names_similar_classes_and_what_kwta_removed(sarl):
    sparse = sarl.train(FLAGS, "--stop_after 2 --sim_thresh -1 --num_filters 4 --kw 0.25 1 1 1")
    assert "never be on" not in sparse.err
    assert sparse.result["method"][1]["similar_classes"]["bird"] == ["airplane", "automobile", "cat"]
    stages = sparse.result["sparsity"][1]
    assert stages["layer1"]["zeros"] >= 0.75 and stages["layer1"]["removed"] > 0.1
    assert [stages[name]["removed"] for name in ("stem", "layer2", "layer3", "layer4")] == [0] * 4
    cost = sparse.result["cost"]
    assert (cost["networks"], cost["passes_per_step"], cost["images_per_step"]) == (2, 3, 24)


@pytest.mark.parametrize("name", ["past_warmup", "is_warm"])
def test_a_subclass_may_override_the_end_of_the_warm_up_under_either_name(sarl, name):
    model = sarl.build(SMALL, "--model sarl_online --warmup_iters 5")

    def opposite(self, epoch):
        return not getattr(super(own, self), name)(epoch)

    assert not model.past_warmup(9) and not model.is_warm(9)
    model.__class__ = own = type("Own", (type(model),), {name: opposite})
    train_task(model)
    assert model.past_warmup(0) and model.is_warm(0) and model.counts.sum() == 16
