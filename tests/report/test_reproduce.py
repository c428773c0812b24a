"""`python -m report.reproduce`, on a plan small enough to need only the packaged images."""

from itertools import product

import numpy as np
import pytest
import torch
from distributed import LocalCluster

from art_ext.data import sample_images
from art_ext.models import NASNET, ResNet32, imagenet_classifier
from report import reproduce, store
from report.experiments.attacks import attack_images, picture_key
from report.experiments.plan import PROFILES, Shard, plan, select
from report.experiments.worker import classifier_of, compute

SMALL = [Shard("lemmas", start, start + 2, "cifar10 samples") for start in (0, 2, 4)]


@pytest.fixture
def committed(tmp_path, monkeypatch):
    folder = tmp_path / "results"
    monkeypatch.setattr(store, "COMMITTED", folder)
    monkeypatch.setattr(reproduce, "SCRATCH", tmp_path / "scratch")
    monkeypatch.setattr(reproduce, "plan", lambda *settings: SMALL)
    return folder


@pytest.fixture
def computed(monkeypatch):
    """The first image of each shard that was computed. Ctrl-C arrives once, at the shard named by `stop_at`."""

    class Log(list):
        stop_at = None

    log = Log()

    def logged(shard):
        if shard.start == log.stop_at:
            log.stop_at = None
            raise KeyboardInterrupt
        log.append(shard.start)
        return compute(shard)

    monkeypatch.setattr(reproduce, "compute", logged)
    return log


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_recomputes_and_an_interrupted_one_resumes_without_harm(committed, computed):
    reproduce.main([])
    before = contents(committed)
    computed.stop_at = 4
    with pytest.raises(KeyboardInterrupt):
        reproduce.main([])
    assert contents(committed) == before
    reproduce.main([])
    assert computed == [0, 2, 4, 0, 2, 4]
    assert store.read(committed, "lemmas").records["image"].tolist() == list(range(6))


def test_separate_runs_fill_one_folder_and_only_a_whole_experiment_is_written(committed, computed, tmp_path):
    out = ["--out", str(tmp_path / "out"), "--only"]
    reproduce.main([*out, "lemmas/4", "lemmas/0"])
    assert not (tmp_path / "out" / "lemmas.csv").exists()
    reproduce.main([*out, "lemmas/2"])
    assert store.read(tmp_path / "out", "lemmas").records["image"].tolist() == list(range(6))
    assert computed == [0, 4, 2]
    assert not committed.exists()


def test_shards_of_other_settings_are_refused(committed, tmp_path, monkeypatch):
    reproduce.main(["--out", str(tmp_path)])
    monkeypatch.setattr(reproduce, "plan", lambda *settings: [shard._replace(seed=1) for shard in SMALL])
    with pytest.raises(ValueError, match="other inputs or settings"):
        reproduce.main(["--out", str(tmp_path)])


def test_the_quick_profile_compares_and_replaces_nothing(committed):
    reproduce.main([])
    assert reproduce.main(["--profile", "quick"]) == 0
    stored = store.read(committed, "lemmas")
    stored.records.loc[3, "high"] += 1
    store.write(committed, "lemmas", stored)
    before = contents(committed)
    assert reproduce.main(["--profile", "quick"]) == 1
    assert contents(committed) == before


def test_a_cluster_gives_the_records_of_one_process(committed, tmp_path):
    reproduce.main([])
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        reproduce.main(["--out", str(tmp_path), "--scheduler", cluster.scheduler_address])
    assert (tmp_path / "lemmas.csv").read_bytes() == (committed / "lemmas.csv").read_bytes()


def test_each_profile_has_distinct_shards_and_quick_is_a_slice_of_the_default():
    def images(profile):
        shards = plan(PROFILES[profile])
        assert len({shard.name for shard in shards}) == len(shards)
        pairs = [pair for shard in shards for pair in product([shard.path[:-1]], range(shard.start, shard.stop))]
        assert len(set(pairs)) == len(pairs)
        return set(pairs)

    assert images("quick") < images("default") < images("full")


def test_selection_goes_by_whole_names():
    shards = plan(PROFILES["default"])
    assert {shard.network for shard in select(shards, ["accuracy/stadv"])} == {"stadv"}
    with pytest.raises(ValueError, match=r"'acc' names no experiment.*accuracy/stadv"):
        select(shards, ["acc"])


def test_own_networks_replace_only_those_that_were_trained(tmp_path):
    with pytest.raises(ValueError, match="make train"):
        plan(PROFILES["quick"], tmp_path)
    for bias in (1.0, 2.0):
        model = ResNet32()
        torch.nn.init.constant_(model.linear.bias, bias)
        torch.save(model.state_dict(), tmp_path / "delta.resnet32.pt")
        own = [shard for shard in plan(PROFILES["quick"], tmp_path) if shard.checkpoint]
        assert {shard.network for shard in own} == {"delta"}
        assert classifier_of(own[0]).model.linear.bias[0] == bias


@pytest.mark.filterwarnings("ignore::art_ext.evaluation.SanityWarning")
@pytest.mark.slow
def test_the_papers_imagenet_network_makes_a_gallery_row():
    shard = select(plan(PROFILES["quick"], imagenet_model=NASNET), ["imagenet"])[0]._replace(max_iter=1)
    torch.manual_seed(0)
    classifier = imagenet_classifier(shard.network, pretrained=False)
    x = sample_images("imagenet")[0][:1]
    records, pictures, _ = attack_images(shard, classifier, x, classifier.predict(x).argmax(1), metrics=["linf"])
    assert records["method"].tolist() == ["paper", "search", "ssim"]
    assert (records["gradient_passes"] == 1).all()
    assert np.array_equal(pictures[picture_key(NASNET, "original")], np.rint(255 * x))
    assert max(np.abs(pictures[picture_key(NASNET, row)]).max() for row in ("δ", "δ/ssim")) <= 8
