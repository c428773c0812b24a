"""Replaying steps as CUDA graphs changes nothing but the time."""

import numpy as np
import pytest
import torch
from toys import KINDS, THREATS, Net, images, toy, wrap

from art_ext import ComposedAttack, ComposedTrainer, Delta, Flow
from art_ext.engine import graphs
from art_ext.models import ResNet32, torch_classifier


class Before(torch.nn.Module):
    def __init__(self, function=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.network = function, ResNet32()

    def forward(self, x):
        return self.network(self.function(x))


NEEDS_THE_HOST = {
    "branch": lambda x: x / 255 if x.max() > 100 else x,
    "constant": lambda x: x - torch.tensor([0.01], device=x.device),
    "selection": lambda x: x + 0 * x[x > 0.5].sum(),
    "draw": lambda x: x + 0 * torch.rand_like(x),
}


def pictures(count, seed=0):
    return torch.rand(count, 3, 32, 32, generator=torch.Generator().manual_seed(seed))


@pytest.fixture
def made(monkeypatch):
    """Every `Graphs` that gets used."""
    take, used = graphs.Graphs.take, set()
    monkeypatch.setattr(graphs.Graphs, "take", lambda self, *args: (used.add(self), take(self, *args)))
    return used


@pytest.mark.parametrize("name", [None, *NEEDS_THE_HOST])
def test_work_that_a_graph_cannot_repeat_is_seen(name):
    module, x = Before(NEEDS_THE_HOST.get(name, torch.sin)).eval(), pictures(2).requires_grad_()
    with graphs.HostWork(x.device) as work:
        torch.autograd.grad(module(x).sum(), x)
    assert bool(work.seen) == (name is not None)


@pytest.mark.parametrize("gaps", [[[0.0], [3.0]], [[torch.inf, 0.0, 9.0]]], ids=["targeted", "untargeted"])
def test_a_replay_may_differ_by_rounding_alone(gaps):
    gaps = torch.tensor(gaps)
    assert graphs.same_gaps(gaps, gaps + 1e-4, 5e-5)
    assert not graphs.same_gaps(gaps, gaps + 0.1, 5e-5)


def test_a_hook_anywhere_is_seen():
    module = Before()
    assert not graphs.has_hooks(module)
    with module.network.layer2[0].register_forward_hook(print):
        assert graphs.has_hooks(module)
    with torch.nn.modules.module.register_module_forward_pre_hook(print):
        assert graphs.has_hooks(module)


@pytest.mark.gpu
@pytest.mark.parametrize("threat", ["all", "new"])
@pytest.mark.parametrize("kind", KINDS)
def test_replayed_steps_equal_ordinary_ones(kind, threat, made, monkeypatch):
    classifier, x, y = toy(12, device_type="gpu")
    attack = KINDS[kind](classifier, THREATS[threat])
    replayed = attack.run(x, y)
    assert any(each.recordings for each in made)
    assert not any(any(each.obstacles.values()) for each in made)
    monkeypatch.setattr(graphs, "STEPS_BEFORE_RECORDING", np.inf)
    ordinary = attack.run(x, y)
    np.testing.assert_array_equal(replayed.x_adv, ordinary.x_adv)
    np.testing.assert_array_equal(replayed.gradient_passes, ordinary.gradient_passes)


@pytest.mark.gpu
@pytest.mark.parametrize("moving", [False, True])
def test_a_replayed_attack_follows_the_weights_in_training(moving, made, monkeypatch):
    def move(optimizer, *_):
        for weight in optimizer.param_groups[0]["params"] if moving else ():
            weight.data = weight.data.clone()

    def trained():
        model = Before()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        optimizer.register_step_post_hook(move)
        classifier, x = torch_classifier(model, (3, 32, 32), optimizer=optimizer), pictures(32).numpy()
        trainer = ComposedTrainer(classifier, Delta(0.03), attack_steps=6, verbose=False)
        trainer.fit(x, np.arange(32) % 10, 1, 8, validation_data=(x[:1], [0]))
        return model.network.linear.weight.detach()

    replayed = trained()
    assert any(each.recordings for each in made)
    monkeypatch.setattr(graphs, "STEPS_BEFORE_RECORDING", np.inf)
    assert torch.equal(replayed, trained())


@pytest.mark.gpu
@pytest.mark.parametrize("name", NEEDS_THE_HOST)
def test_a_model_that_needs_the_host_is_run_as_it_is(name, made):
    classifier = wrap(Net(before=NEEDS_THE_HOST[name]), device_type="gpu")
    assert ComposedAttack(classifier, Delta(0.2), early_stop=False).run(images(4)).success.all()
    assert [(each.recordings, all(each.obstacles.values())) for each in made] == [({}, True)]


@pytest.mark.gpu
def test_graphs_give_their_memory_back():
    attack, x = ComposedAttack(torch_classifier(Before(), (3, 32, 32)), Delta(1e-4) >> Flow(1e-3)), pictures(64).numpy()
    attack.set_params(early_stop=False, max_iter=8)
    held = []
    for _ in range(4):
        attack.generate(x)
        held.append(torch.cuda.memory_reserved())
    assert held[-1] <= held[1]
    assert not np.array_equal(attack.generate(x), x)
