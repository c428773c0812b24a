"""Replaying a model's passes as CUDA graphs changes nothing but the time."""

import numpy as np
import pytest
import torch

from art_ext import ComposedAttack, Delta, Flow
from art_ext.estimator import Model, Network, borrowed, graphs
from art_ext.inputs import format_of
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


def model_of(classifier, precision):
    x = pictures(2).numpy()
    return Model(Network(classifier, format_of(x, classifier), x), 16, precision)


def first_logit(logits):
    return logits[:, 0]


@pytest.mark.parametrize("name", [None, *NEEDS_THE_HOST])
def test_work_that_a_graph_cannot_repeat_is_seen(name):
    module, x = Before(NEEDS_THE_HOST.get(name, torch.sin)).eval(), pictures(2).requires_grad_()
    with graphs.HostWork(x.device) as work:
        torch.autograd.grad(module(x).sum(), x)
    assert work.seen == (name is not None)


def test_a_hook_anywhere_is_seen():
    module = Before()
    assert not graphs.has_hooks(module)
    with module.network.layer2[0].register_forward_hook(print):
        assert graphs.has_hooks(module)
    with torch.nn.modules.module.register_module_forward_pre_hook(print):
        assert graphs.has_hooks(module)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_replayed_passes_equal_ordinary_ones_while_the_weights_change(precision):
    classifier = torch_classifier(Before(), (3, 32, 32))
    with borrowed(classifier):
        replayed, ordinary = model_of(classifier, precision), model_of(classifier, precision)
        ordinary.graphs = None
        for turn in range(12):
            for weight in classifier.model.parameters():
                if turn == 6:
                    weight.data = weight.data.clone()
                weight.data.mul_(1.01)
            for count in (4, 16):
                x = pictures(count, turn).to(classifier.device)
                softness, found = x.mean((1, 2, 3)) / (turn + 1), []
                for model in (replayed, ordinary):
                    model.refresh(16)
                    found.append(
                        [
                            model.scores(x, "steer"),
                            *model.gradient(x, first_logit, "own"),
                            *model.gradient(x, first_logit, "steer"),
                            *model.gradient(x, first_logit, "smooth", softness),
                        ]
                    )
                for ours, theirs in zip(*found, strict=True):
                    assert (ours - theirs).norm() <= 2e-3 * theirs.norm()
    assert len(replayed.graphs.recordings) == 8


@pytest.mark.gpu
@pytest.mark.parametrize("name", NEEDS_THE_HOST)
def test_a_model_that_needs_the_host_is_run_as_it_is(name):
    classifier = torch_classifier(Before(NEEDS_THE_HOST[name]), (3, 32, 32))
    with borrowed(classifier):
        model, x = model_of(classifier, "auto"), pictures(4).to(classifier.device)
        slopes = [model.gradient(x, first_logit, "steer")[1] for _ in range(6)]
    assert not model.graphs.possible
    assert (slopes[-1] - slopes[0]).norm() < 2e-3 * slopes[0].norm()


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
