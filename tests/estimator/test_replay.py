"""Replaying passes changes nothing but the time. A stand-in recorder checks that without a GPU."""

import contextlib
import copy
import weakref

import numpy as np
import pytest
import timm
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from toys import DEVICES, KINDS, THREATS, Net, images, toy, wrap

from art_ext import ComposedAttack, ComposedTrainer, Delta, DeltaAttack, Flow
from art_ext.estimator import replay
from art_ext.models import ResNet32, torch_classifier


class Tape(TorchDispatchMode):
    """Repeats operations on the same memory, as a CUDA graph does, and keeps alive only what they made themselves."""

    def __init__(self):
        super().__init__()
        self.operations, self.replayed = [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        given = {leaf.untyped_storage().data_ptr() for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)}
        made = [
            leaf.detach() if torch.is_tensor(leaf) and leaf.untyped_storage().data_ptr() not in given else None
            for leaf in tree_leaves(result)
        ]
        self.operations.append((func, tree_map_only(torch.Tensor, Address, (args, kwargs or {})), made))
        return result

    @torch.no_grad()
    def __call__(self):
        self.replayed += 1
        for func, addresses, made in self.operations:
            args, kwargs = tree_map_only(Address, Address.read, addresses)
            for held, values in zip(made, tree_leaves(func(*args, **kwargs)), strict=True):
                if held is not None:
                    held.copy_(values)


class Address:
    def __init__(self, tensor):
        self.storage, self.dtype = weakref.ref(tensor.untyped_storage()), tensor.dtype
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def read(self):
        assert self.storage() is not None, "A replay read memory that had been freed."
        return torch.empty(0, dtype=self.dtype).set_(self.storage(), *self.layout)


class StandIn:
    has_room, rehearsing = staticmethod(lambda: True), contextlib.nullcontext

    def __init__(self):
        self.tapes = []

    def record(self, function):
        with Tape() as tape:
            result = function()
        self.tapes.append(tape)
        return tape, result


@pytest.fixture
def recorder(monkeypatch):
    """Recordings on the CPU, which a GPU's own recorder stays in place of."""
    stand_in, own = StandIn(), replay.recorder_for
    monkeypatch.setattr(replay, "recorder_for", lambda device: own(device) or stand_in)
    return stand_in


def replays_of(classifier):
    return classifier._art_ext_shortcuts.replays


@contextlib.contextmanager
def ordinarily(classifier):
    with classifier.model.register_forward_pre_hook(lambda *_: None):
        yield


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


def pictures(count, side=32):
    return torch.rand(count, 3, side, side, generator=torch.Generator().manual_seed(0))


def test_a_hook_anywhere_is_seen():
    module = Before()
    assert not replay.has_hooks(module)
    with module.network.layer2[0].register_forward_hook(print):
        assert replay.has_hooks(module)
    with torch.nn.modules.module.register_module_forward_pre_hook(print):
        assert replay.has_hooks(module)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("threat", ["all", "new"])
@pytest.mark.parametrize("kind", KINDS)
def test_replayed_passes_equal_ordinary_ones(kind, threat, device, recorder):
    classifier, x, y = toy(12, device_type=device, preprocessing=(0.01, 0.99))
    attack = KINDS[kind](classifier, THREATS[threat])
    replayed = [attack.run(x, y) for _ in range(2)]
    assert replays_of(classifier).recordings
    assert not replays_of(classifier).obstacles
    with ordinarily(classifier):
        ordinary = attack.run(x, y)
    for each in replayed:
        np.testing.assert_array_equal(each.x_adv, ordinary.x_adv)
        np.testing.assert_array_equal(each.gradient_passes, ordinary.gradient_passes)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NEEDS_THE_HOST)
def test_a_model_that_needs_the_host_is_run_as_it_is(name, device, recorder):
    classifier = wrap(Net(before=NEEDS_THE_HOST[name]), device_type=device)
    assert ComposedAttack(classifier, Delta(0.2), early_stop=False).run(images(4)).success.all()
    assert (replays_of(classifier).recordings, bool(replays_of(classifier).obstacles)) == ({}, True)


def test_recordings_are_kept_while_they_are_valid_and_never_copied(recorder):
    scale = [1.0]
    classifier, x = wrap(Net(before=lambda x: scale[0] * x)), images(4)
    attack = DeltaAttack(classifier, 0.01, early_stop=False)
    first = attack.generate(x)
    np.testing.assert_array_equal(attack.generate(x), first)
    assert len(recorder.tapes) == 2
    assert copy.deepcopy(classifier._art_ext_shortcuts) is None
    for change in (lambda: scale.__setitem__(0, -1.0), lambda: classifier.model.body[0].weight.data.neg_()):
        change()
        replayed = attack.generate(x)
        with ordinarily(classifier):
            np.testing.assert_array_equal(replayed, attack.generate(x))


class Caching(Net):
    """Keeps a tensor between passes with gradients, and frees it in any pass without."""

    def forward(self, x):
        if not torch.is_grad_enabled():
            self.cache = None
        elif getattr(self, "cache", None) is None:
            self.cache = torch.ones_like(x[0])
        return super().forward(x if self.cache is None else x * self.cache)


@pytest.mark.parametrize("device", DEVICES)
def test_a_recording_never_reads_what_the_model_has_freed(device, recorder):
    x = images(24)
    cached, plain = (
        DeltaAttack(wrap(net, device_type=device), 0.006, batch_size=4).run(x) for net in (Caching(), Net())
    )
    assert device == "gpu" or sum(tape.replayed for tape in recorder.tapes) > 20
    np.testing.assert_array_equal(cached.x_adv, plain.x_adv)


def test_a_replay_that_lies_decides_no_success(recorder, monkeypatch):
    classifier, x, y = toy(24)
    true = replay.Recording.__call__
    monkeypatch.setattr(replay.Replays, "_agree", lambda *_: True)
    monkeypatch.setattr(replay.Recording, "__call__", lambda *args: ((found := true(*args))[0].roll(1, 1), found[1]))
    result = DeltaAttack(classifier, 0.004, batch_size=4).run(x, y)
    assert 0 < result.success.sum() < len(x)
    np.testing.assert_array_equal(result.prediction, classifier.predict(result.x_adv).argmax(1))
    np.testing.assert_array_equal(result.success, result.prediction != y)


class Attending(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.attention, self.head = torch.nn.MultiheadAttention(16, 2, batch_first=True), torch.nn.Linear(16, 10)

    def forward(self, x):
        tokens = x.reshape(len(x), -1, 16)[:, :12]
        return self.head(self.attention(tokens, tokens, tokens)[0].mean(1))


@pytest.mark.filterwarnings("ignore::art_ext.CollapseWarning")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("build", "options"),
    [(Attending, {"bfloat16": True}), (Attending, {"ramp_epochs": 1}), (Attending, {"moving": True}), (Before, {})],
)
def test_a_replayed_attack_follows_the_weights_in_training(build, options, device, recorder):
    def move(optimizer, *_):
        for weight in optimizer.param_groups[0]["params"] if "moving" in options else ():
            weight.data = weight.data.clone()

    def trained(context):
        torch.manual_seed(0)
        optimizer = torch.optim.SGD((model := build()).parameters(), 0.01)
        optimizer.register_step_post_hook(move)
        classifier, x = wrap(model, (3, 32, 32), 10, optimizer=optimizer, device_type=device), pictures(16).numpy()
        settings = {name: value for name, value in options.items() if name != "moving"}
        with context(classifier):
            trainer = ComposedTrainer(classifier, Delta(0.03), attack_steps=6, clean_share=0, verbose=False, **settings)
            trainer.fit(x, np.arange(16) % 10, 1, 4, validation_data=(x[:1], [0]))
        return model.state_dict()

    torch.testing.assert_close(trained(contextlib.nullcontext), trained(ordinarily), rtol=0, atol=0)
    if device == "cpu":
        assert sum(tape.replayed for tape in recorder.tapes) >= 16
        assert "moving" in options or len(recorder.tapes) <= 6


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("name", "options"), [("test_vit", {"img_size": 32}), ("tiny_vit_5m_224", {"depths": [1] * 4})]
)
def test_transformers_give_the_same_with_and_without_replays(name, options, device, recorder):
    torch.manual_seed(0)
    network = timm.create_model(name, num_classes=4, **options)
    classifier, x = torch_classifier(network, (3, 32, 32), device_type=device), pictures(4).numpy()
    attack = DeltaAttack(classifier, 0.004, max_iter=20, batch_size=2, precision="float32", verbose=False)
    replayed = attack.run(x)
    assert replays_of(classifier).recordings
    with ordinarily(classifier):
        np.testing.assert_array_equal(replayed.x_adv, attack.generate(x))
    np.testing.assert_array_equal(replayed.prediction, classifier.predict(replayed.x_adv).argmax(1))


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
