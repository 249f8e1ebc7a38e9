"""DRI and its GAN against slow, literal versions."""

import copy
import math

import pytest
import torch
from literal_steps import assert_step, in_task, mean, stored_rows, twin_of, unit

from models.utils.imagination import Imagination, epoch_of_pairs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("float64")]
DRI = "--model dri --alpha 0.7 --beta 0.3 --embedding_dim 5 --minibatch_size 6 --gan_buffer_epochs 0"


def literal_similarity(embeddings, labels):
    e, rows = unit(embeddings), []
    for i in range(len(e)):
        others = [(e[i] @ e[k] - 0.5, labels[k] == labels[i]) for k in range(len(e)) if k != i]
        pull = sum(((-2 * margin).exp() for margin, same in others if same), torch.tensor(1.0))
        push = sum(((10 * margin).exp() for margin, same in others if not same), torch.tensor(1.0))
        rows.append(0.5 * pull.log() + 0.1 * push.log())
    return mean(rows)


def dri_terms(model, inputs, labels, _):
    t = model.current_task
    if t == 0:
        return {"stream": literal_similarity(model.embedding(model.net.features(inputs)), labels)}
    x, y = model.buffer.get_data(6)
    if model.args.GAN:
        x, y = torch.cat([x, model.gan.generator.eval()(2 * x - 1).detach() / 2 + 0.5]), torch.cat([y, y])
    x = model.transform(x)
    new, old = torch.randint(8, (8 // (t + 1),)), torch.randint(6, (math.floor(1.2 * 8 * t / (t + 1)),))
    e, mix = (model.embedding(model.net.features(batch)) for batch in (x, torch.cat([inputs[new], x[old]])))
    return {
        "distillation": 0.3 * (e - model.old_embedding(model.old_net.eval().features(x))).square().mean(),
        "replay": 0.7 * literal_similarity(e, y),
        "mix": literal_similarity(mix, [*labels[new], *y[old]]),
    }


@pytest.mark.parametrize(("task", "gan"), [(0, 1), (1, 0), (2, 1)])
def test_step(sarl, task, gan):
    assert_step(in_task(sarl, f"{DRI} --GAN {gan}", task), dri_terms)


def test_boundary(sarl):
    model = in_task(sarl, f"{DRI} --buffer_size 13 --gan_epochs 2 --gan_buffer_epochs 1", 1)
    model.meta_observe(*next(iter(model.dataset.train_loader)))
    data, twin, shown = model.dataset.train_loader.dataset, twin_of(model).eval(), []
    own = len(model.dataset.training_rows(1))
    assert data.targets[own:].tolist() == [0] * 6 + [1] * 6 and model.gan.steps == 3
    model.gan.learn = lambda sources, _: shown.append(sources)
    model.meta_end_task(model.dataset)

    raw = data.data.permute(0, 3, 1, 2) / 255
    inputs = twin.transform.normalize(raw)
    e, kept = unit(twin.embedding(twin.net.features(inputs))), [[*range(own, own + 3)], [*range(own + 6, own + 9)]]
    for label in (2, 3):
        rows, chosen = (data.targets == label).nonzero().flatten().tolist(), []
        for _ in range(3):
            gaps = {i: (unit(e[[*chosen, i]].sum(0)) - unit(e[rows].mean(0))).norm() for i in rows if i not in chosen}
            chosen.append(min(gaps, key=gaps.get))
        kept.append(chosen)
    rows = [row for chosen in kept for row in chosen]
    assert stored_rows(model.buffer, data) == rows and torch.equal(model.buffer.labels[:12], data.targets[rows])
    torch.testing.assert_close(model.old_net.state_dict(), twin.net.state_dict())
    torch.testing.assert_close(model.old_embedding.state_dict(), twin.embedding.state_dict())
    for batch, images in zip(shown, (raw[:own], raw[:own], raw[rows]), strict=True):
        assert torch.equal(batch.unique(dim=0), images.unique(dim=0))

    distances = torch.stack([(e - unit(e[chosen].mean(0))).norm(dim=1) for chosen in kept], 1)
    scores = model.eval()(inputs)
    torch.testing.assert_close(scores[:, :4], 1 - distances.square() / 2)
    assert scores[:, 4:].max() < -1


def test_more_classes_than_slots(sarl):
    model = in_task(sarl, f"{DRI} --buffer_size 3 --batch_size 1 --GAN 0", 3)
    assert model.buffer.labels.tolist() == [0, 1, 2] and model.stored.tolist() == [True] * 3 + [False] * 7
    assert model.meta_observe(*next(iter(model.dataset.train_loader))).isfinite()


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ("--n_epochs 100 --num_filters 64", (64, 20, 5)),
        ("--n_epochs 1", (2, 1, 1)),
        ("--n_epochs 100 --gan_width 3 --gan_epochs 0", (3, 0, 5)),
    ],
)
def test_the_gan_follows_the_backbone_and_the_epochs(sarl, flags, sizes):
    model = sarl.build("--model dri", flags)
    assert (model.args.gan_width, model.args.gan_epochs, model.args.gan_buffer_epochs) == sizes
    assert [list(level.parameters())[-1].numel() for level in model.gan.generator.encoder] == [
        factor * sizes[0] for factor in (1, 1, 2, 2)
    ]


def test_gan_steps():
    torch.manual_seed(0)
    gan, (first, second) = Imagination(2, (9, 9), torch.device("cpu")), torch.rand(2, 3, 3, 9, 9)
    for module in gan.critic.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0  # the literal critic sees one pair at a time, so its masks would differ
    G, D, x1, x2 = copy.deepcopy(gan.generator), copy.deepcopy(gan.critic), 2 * first - 1, 2 * second - 1
    optimisers = {net: torch.optim.Adam(net.parameters(), 1e-4, betas=(0.0, 0.9)) for net in (G, D)}

    def minimise(net, loss):
        net.zero_grad()
        loss.backward()
        optimisers[net].step()

    torch.manual_seed(1)
    for step in range(1, 7):
        losses = []
        for a, b, fake, share in zip(x1[:, None], x2[:, None], G(x1).detach()[:, None], torch.rand(3), strict=True):
            blend = (share * b + (1 - share) * fake).requires_grad_()
            (slope,) = torch.autograd.grad(D(a, blend), blend, create_graph=True)
            losses.append(D(a, fake) - 0.2 * D(a, b) - 0.8 * D(a, a) + 10 * (slope.norm() - 1) ** 2)
        minimise(D, mean(losses))
        if step == 5:
            minimise(G, -D(x1, G(x1)).mean())
    torch.manual_seed(1)
    for _ in range(6):
        gan.learn(first, second)
    torch.testing.assert_close(gan.critic.state_dict(), D.state_dict())
    torch.testing.assert_close(gan.generator.state_dict(), G.state_dict())

    imagined = gan(first)
    assert imagined.shape == first.shape and 0 <= imagined.min() < imagined.max() <= 1
    assert not torch.equal(imagined, gan(first)) and gan.generator.training


def test_the_gans_pairs_share_their_class():
    torch.manual_seed(0)
    labels = torch.tensor([7] + [2, 4, 4] * 13)
    sources, partners = epoch_of_pairs(labels).transpose(0, 1).flatten(1)
    assert len(sources) == 64 and sorted(sources[:40].tolist()) == list(range(40))
    assert torch.equal(labels[sources], labels[partners]) and len(partners.unique()) > 20
