"""MER, ER-OBC, La-MAML and VR-MCL against literal versions, which are given the draws that the method made."""

import copy

import pytest
import torch
import torch.nn.functional as F
from literal_steps import assert_same_net, flat, record, sgd_step
from runs import begin_task, train_task
from torch.testing import assert_close

from backbone import ops
from backbone.kernels import KernelsUnavailable, load_kernels
from utils.experiments.configuration import resolve

pytestmark = pytest.mark.slow

SMALL = "--dataset seq-digits --buffer_size 7 --minibatch_size 3"


def steps(model, counts=(2, 1)):
    """Takes that many steps in each task. After each, gives whether it began a task, its batch and its loss."""
    for count in counts:
        begin_task(model)
        for step, (x, y, raw) in zip(range(count), model.dataset.train_loader, strict=False):
            offered = model.buffer.num_seen_examples
            yield step == 0, x, y, model.meta_observe(x, y, raw)
            assert model.buffer.num_seen_examples == offered + len(x)
        model.meta_end_task(model.dataset)


@pytest.mark.parametrize(("batch_size", "per_sample"), [(1, 1), (2, 1), (2, 0)])
def test_mer_follows_its_algorithm(sarl, float64, batch_size, per_sample):
    flags = f"--batch_size {batch_size} --per_sample {per_sample} --lr 1e-4 --beta 0.7 --gamma 0.4 --batch_num 2"
    model = sarl.build("--model mer", SMALL, flags)
    net, draws = copy.deepcopy(model.net), record(model.buffer, "get_data")
    for number, (_, x, y, _) in enumerate(steps(model)):
        assert len(draws) == (2 if number else 0)
        before_all = flat(net.parameters())
        for _ in range(2):
            before_draw = flat(net.parameters())
            samples = [*(zip(*draws.pop(0), strict=True) if draws else ()), *zip(x, y, strict=True)]
            for group in [[sample] for sample in samples] if per_sample else [samples]:
                images, labels = map(torch.stack, zip(*group, strict=True))
                sgd_step(F.cross_entropy(net(images), labels), net.parameters(), 1e-4)
            net.set_params(before_draw + 0.7 * (flat(net.parameters()) - before_draw))
        net.set_params(before_all + 0.4 * (flat(net.parameters()) - before_all))
        assert_same_net(model.net, net)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("", (1, 32, 1)), ("--protocol online", (1, 32, 1)), ("--batch_size 8", (8, 8, 1)), ("--n_epochs 3", (1, 32, 3))],
)
def test_mer_takes_one_image_and_a_draw_of_32_unless_told_otherwise(flags, expected):
    args = resolve(f"--model mer --dataset seq-cifar10 {flags}".split()).args
    assert (args.batch_size, args.minibatch_size, args.n_epochs) == expected


def test_er_obc_follows_its_algorithm(sarl, float64):
    model = sarl.build("--model er_obc", SMALL, "--lr 0.1 --obc_batch_size 5 --obc_smoothing 0.2")
    net, surrogate = copy.deepcopy(model.net), copy.deepcopy(model.net.classifier)
    trunk = [parameter for name, parameter in net.named_parameters() if not name.startswith("classifier")]
    draws = record(model.buffer, "get_data")
    for number, (_, x, y, loss) in enumerate(steps(model)):
        assert [len(labels) for _, labels in draws] == ([3, 5] if number else [])
        expected = F.cross_entropy(surrogate(net.features(x)), y)
        if draws:
            old_x, old_y = draws.pop(0)
            expected = expected + F.cross_entropy(surrogate(net.features(old_x)), old_y)
        sgd_step(expected, [*trunk, *surrogate.parameters()], 0.1)
        if draws:
            old_x, old_y = draws.pop(0)
            targets = 0.8 * F.one_hot(old_y, 10).double() + 0.2 / 10
            sgd_step(-(targets * net(old_x).log_softmax(1)).sum(1).mean(), net.classifier.parameters(), 0.1)
        assert_close(loss, expected)
        assert_same_net(model.net, net)
        assert_same_net(model.surrogate, surrogate)
    assert_close(model.eval()(x), net.eval()(x))


def logits_at(net, vector, x):
    """A train-mode pass of a throw-away copy of the net whose weights are `vector`."""
    net = copy.deepcopy(net)
    for module in net.modules():
        for name, parameter in module._parameters.items():
            if parameter is not None:
                module._parameters[name] = vector[: parameter.numel()].view(parameter.shape)
                vector = vector[parameter.numel() :]
    return net(x)


def loss_among(logits, label, first, end):
    return logits[first:end].logsumexp(0) - logits[label]


def clipped(vector, limit):
    return vector * min(1, limit / (vector.norm() + 1e-6))


def literal_look_ahead(model, net, theta, a, chunks, query_x, query_loss):
    """The meta-loss, and its gradients with respect to the vectors `theta` and `a`. Tasks have two classes."""
    theta, a = theta.clone().requires_grad_(), a.clone().requires_grad_()
    first, limit = 2 * model.current_task, model.args.grad_clip_norm
    phi, total = theta, 0
    for x, y in chunks:
        rows = zip(logits_at(net, phi, x), y, strict=True)
        loss = sum(loss_among(logits, label, first, first + 2) for logits, label in rows) / len(y)
        (gradient,) = torch.autograd.grad(loss, phi, create_graph=True)
        phi = phi - a * (gradient if model.args.second_order else gradient.detach()).clamp(-limit, limit)
        total = total + query_loss(logits_at(net, phi, query_x)) / len(chunks)
    return total.detach(), *torch.autograd.grad(total, [theta, a])


def query_set(x, y, draws, chunks):
    """Also checks that the chunks are the batch, cut into threes."""
    assert [len(labels) for _, labels in chunks] == [3, 2]
    cut = [(image.sum().item(), label.item()) for chunk in chunks for image, label in zip(*chunk, strict=True)]
    assert sorted(cut) == sorted(zip([image.sum().item() for image in x], y.tolist(), strict=True))
    old_x, old_y = draws.pop(0) if draws else (x[:0], y[:0])
    return torch.cat([x, old_x]), torch.cat([y, old_y])


LOOK_AHEAD = f"{SMALL} --batch_size 5 --inner_batch_size 3 --grad_clip_norm 0.3 --lr 2 --alpha_init 0.05"


@pytest.mark.parametrize("flags", ["", "--second_order 0 --query_logits seen --meta_update_per_batch 2"])
def test_la_maml_follows_its_algorithm(sarl, float64, flags):
    model = sarl.build("--model la_maml", LOOK_AHEAD, flags)
    net, a = copy.deepcopy(model.net), torch.full_like(flat(model.net.parameters()), 0.05)
    draws, episodes = record(model.buffer, "get_data"), record(model, "episode")

    def query_loss(logits):
        seen = 2 * model.current_task + 2
        spans = [(0, seen) if flags else (label // 2 * 2, label // 2 * 2 + 2) for label in query_y]
        return sum(loss_among(logits[i], query_y[i], *span) for i, span in enumerate(spans)) / len(spans)

    for _, x, y, loss in steps(model):
        losses = []
        for _ in range(2 if flags else 1):
            theta, chunks = flat(net.parameters()), episodes.pop(0).chunks
            query_x, query_y = query_set(x, y, draws, chunks)
            meta_loss, g, g_a = literal_look_ahead(model, net, theta, a, chunks, query_x, query_loss)
            a = a - 2 * clipped(g_a, 0.3)
            net.set_params(theta - a.clamp(min=0) * clipped(g, 0.3))
            net(query_x)
            losses.append(meta_loss)
        assert_close(loss, sum(losses) / len(losses))
        assert_close(flat(model.step_sizes), a)
        assert_same_net(model.net, net)
    assert a.min() < 0 < a.max()


def test_vrmcl_follows_its_algorithm(sarl, float64):
    model = sarl.build("--model vrmcl", LOOK_AHEAD, "--s_lr 0.2 --s_momentum 0.4 --lr 0.5")
    net, a, m = copy.deepcopy(model.net), torch.full_like(flat(model.net.parameters()), 0.05), None
    draws, episodes = record(model.buffer, "get_data"), record(model, "episode")

    def query_loss(logits):
        first = 2 * model.current_task
        stream = sum(loss_among(logits[i], query_y[i], first, 10) for i in range(5))
        replay = sum(loss_among(logits[i], query_y[i], 0, first + 2) for i in range(5, len(query_y)))
        return (stream + 0.5 * replay) / len(query_y)

    for begins_task, x, y, loss in steps(model, (3, 1)):
        theta, chunks = flat(net.parameters()), episodes.pop(0).chunks
        if begins_task:
            previous = theta
        query_x, query_y = query_set(x, y, draws, chunks)
        meta_loss, g, g_a = literal_look_ahead(model, net, theta, a, chunks, query_x, query_loss)
        _, previous_g, previous_g_a = literal_look_ahead(model, net, previous, a, chunks, query_x, query_loss)
        a = a - 0.5 * clipped(clipped(g_a, 0.3) + previous_g_a, 0.3)
        m = clipped(g, 0.3) if m is None else clipped(g, 0.3) + 0.4 * (m - clipped(previous_g, 0.3))
        previous = theta
        net.set_params(theta - 0.2 * m)
        net(query_x)
        net(query_x)
        assert_close(loss, meta_loss)
        assert_close(flat(model.step_sizes), a)
        assert_same_net(model.net, net)


@pytest.mark.parametrize("method", ["la_maml", "vrmcl"])
def test_images_are_offered_to_the_buffer_in_a_tasks_first_epoch_only(sarl, method):
    model = sarl.build(f"--model {method} --n_epochs 2 --batch_size 16 --inner_batch_size 16 --second_order 0")
    train_task(model)
    assert model.buffer.num_seen_examples == len(model.dataset.training_rows(0)) == 16


def first_update(sarl, *flags, elapsed=0):
    model = sarl.build(SMALL, *flags)
    before = flat(model.net.parameters())
    begin_task(model)
    model.set_learning_rate(elapsed, 2)
    model.meta_observe(*next(iter(model.dataset.train_loader)))
    return flat(model.net.parameters()) - before


@pytest.mark.parametrize("method", ["la_maml", "vrmcl"])
def test_a_schedule_scales_the_update_of_the_weights(sarl, float64, method):
    full, decayed = (first_update(sarl, f"--model {method} --lr 1e-9 --lr_steps 1", elapsed=e) for e in (0, 1))
    assert full.norm() > 0.01
    assert_close(decayed, 0.1 * full)


def test_the_second_order_gradient_is_the_same_with_compiled_kernels(sarl):
    try:
        kernels = load_kernels(torch.device("cpu"))
    except KernelsUnavailable as reason:
        pytest.skip(str(reason))
    flags = "--model vrmcl --num_filters 8 --alpha_init 0.01"
    plain = first_update(sarl, flags)
    with ops.execution(kernels=kernels):
        assert (first_update(sarl, flags) - plain).norm() < 0.02 * plain.norm()


@pytest.mark.parametrize("method", ["la_maml", "vrmcl"])
def test_an_inner_loop_needs_disjoint_tasks(sarl, method):
    assert "no disjoint tasks" in sarl.refused(f"--model {method} --dataset gcil-cifar100")


@pytest.mark.parametrize("method", ["mer", "er_obc", "la_maml", "vrmcl"])
def test_one_image_one_class_and_one_slot_are_enough(sarl, method):
    model = sarl.build(f"--model {method} --dataset seq-digits --batch_size 1 --n_tasks 10 --buffer_size 1 --augment 0")
    assert all(loss.isfinite() for *_, loss in steps(model, (1, 1)))
    assert flat(model.parameters()).isfinite().all()
