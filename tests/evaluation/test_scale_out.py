"""`evaluate` on a real Dask cluster of two worker processes on loopback."""

import functools
import multiprocessing
import os
import signal
import uuid

import numpy as np
import pytest
from distributed import Client, KilledWorker, LocalCluster
from evaluation_cases import QUICK, Scripted, X, Y, brightness_classifier, real_attacks, untimed
from pandas.testing import assert_frame_equal

from art_ext.evaluation import IncompleteEvaluationError, evaluate
from art_ext.evaluation.shards import ShardError, run_shards

IMAGES, LABELS = np.concatenate([X, X]), np.concatenate([Y, Y])
IMAGES[10] = 0.75


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    scheduler = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def run(client=None, attacks=real_attacks, classifier=brightness_classifier, **options):
    return evaluate(classifier, IMAGES, LABELS, attacks, client=client, shard_size=2, **QUICK | options)


def with_hook(hook, classifier):
    """The real attacks, and one that calls ``hook`` in the shard of images 10 and 11."""

    def change(x):
        if (x == 0.75).any():
            hook()
        return x + 0.015 * np.sign(0.5 - x)

    return real_attacks(classifier) | {"hooked": Scripted(change)}


@pytest.fixture(scope="module")
def single_process():
    return untimed(run(attacks=functools.partial(with_hook, lambda: None)))


def logged_classifier(folder):
    (folder / f"{os.getpid()}-{uuid.uuid4()}").touch()
    return brightness_classifier()


@pytest.mark.slow
def test_records_are_those_of_one_process_and_each_worker_builds_once(client, single_process, tmp_path):
    evaluation = run(client, functools.partial(with_hook, lambda: None), functools.partial(logged_classifier, tmp_path))
    assert_frame_equal(untimed(evaluation), single_process, check_exact=True)
    builders = sorted(int(path.name.split("-")[0]) for path in tmp_path.iterdir())
    assert builders == sorted(client.run(os.getpid).values())


def test_a_function_that_holds_a_finished_classifier_is_refused(client, monkeypatch, tmp_path):
    monkeypatch.setattr("art.config.ART_DATA_PATH", str(tmp_path))
    classifier = brightness_classifier()
    attacks = real_attacks(classifier)
    for options in ({"classifier": lambda: classifier}, {"attacks": lambda _: attacks}):
        with pytest.raises(TypeError, match="holds a finished PyTorchClassifier"):
            run(client, **options)
    assert not list(tmp_path.iterdir())


def test_workers_with_different_models_are_refused(client):
    def unseeded():
        classifier = brightness_classifier()
        classifier.model[-1].bias.data += os.getpid() * 1e-3
        return classifier

    with pytest.raises(IncompleteEvaluationError, match="different classifiers"):
        run(client, classifier=unseeded)


def test_a_shard_that_keeps_failing_is_reported_and_the_rest_are_kept(client, single_process, tmp_path):
    def needs_file():
        (tmp_path / "repaired").stat()

    attacks = functools.partial(with_hook, needs_file)
    with pytest.raises(IncompleteEvaluationError, match="images-00000010: FileNotFoundError") as caught:
        run(client, attacks, folder=tmp_path)
    finished = single_process.query("image not in (10, 11) or attack != 'hooked'").reset_index(drop=True)
    assert_frame_equal(untimed(caught.value.evaluation), finished, check_exact=True)
    assert len(list(tmp_path.glob("*.npz"))) == 29
    (tmp_path / "repaired").touch()
    assert_frame_equal(untimed(run(None, attacks, folder=tmp_path)), single_process, check_exact=True)


def kill_once(folder):
    """Kill the process whose id is in the file ``victim`` (0 for this one), the first time only."""
    try:
        victim = (folder / "victim").rename(folder / "killed")
    except FileNotFoundError:
        return
    os.kill(int(victim.read_text()) or os.getpid(), signal.SIGKILL)


def killable_client(address, folder):
    (folder / "victim").write_text(str(os.getpid()))
    with Client(address) as client:
        run(client, functools.partial(with_hook, functools.partial(kill_once, folder)), folder=folder)


@pytest.mark.slow
def test_a_killed_client_resumes(client, single_process, tmp_path):
    process = multiprocessing.get_context("spawn").Process(
        target=killable_client, args=(client.scheduler.address, tmp_path)
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    saved = {path: path.read_bytes() for path in tmp_path.glob("*.npz")}
    assert 0 < len(saved) < 30
    resumed = run(client, functools.partial(with_hook, functools.partial(kill_once, tmp_path)), folder=tmp_path)
    assert_frame_equal(untimed(resumed), single_process, check_exact=True)
    assert all(path.read_bytes() == content for path, content in saved.items())


def test_a_killed_worker_loses_nothing(client, single_process, tmp_path):
    (tmp_path / "victim").write_text("0")
    evaluation = run(client, functools.partial(with_hook, functools.partial(kill_once, tmp_path)))
    assert (tmp_path / "killed").exists()
    assert_frame_equal(untimed(evaluation), single_process, check_exact=True)


@pytest.mark.slow
def test_a_shard_that_crashes_its_worker_takes_no_other_with_it(client, monkeypatch):
    monkeypatch.setattr(client.cluster.scheduler, "allowed_failures", 0)
    with pytest.raises(ShardError) as caught:
        run_shards(lambda n: {"n": n or os._exit(1)}, {str(n): n for n in range(5)}, client=client)
    assert isinstance(caught.value.errors["0"], KilledWorker)
    assert list(caught.value.finished) == ["1", "2", "3", "4"]
