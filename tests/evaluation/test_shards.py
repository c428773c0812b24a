import gc
import json
import weakref

import numpy as np
import pandas as pd
import pytest

from art_ext.evaluation.shards import ShardError, run_shards

SHARDS = {"b": 1, "a": 2, "c": 3}


def third(number):
    return pd.DataFrame({"value": [number / 3, np.nan], "name": ["δ", "=1"]})


def test_an_interrupted_run_resumes_with_the_very_same_values(tmp_path):
    computed = []

    def interrupted_once(number):
        computed.append(number)
        if computed == [1, 2]:
            raise KeyboardInterrupt
        return third(number)

    with pytest.raises(KeyboardInterrupt):
        run_shards(interrupted_once, SHARDS, folder=tmp_path)
    results = run_shards(interrupted_once, SHARDS, folder=tmp_path)
    assert computed == [1, 2, 2, 3]
    assert list(results) == list(SHARDS)
    for name, number in SHARDS.items():
        pd.testing.assert_frame_equal(pd.DataFrame(results[name]), third(number), check_exact=True)
    assert {path.name for path in tmp_path.iterdir()} == {"a.npz", "b.npz", "c.npz", "manifest.json"}


def test_a_failing_shard_is_reported_and_the_rest_are_kept():
    with pytest.raises(ShardError, match=r"1 of 3 shards failed.*\na: ZeroDivisionError") as caught:
        run_shards(lambda number: {"value": 1 / (number - 2)}, SHARDS)
    assert caught.value.finished == {"b": {"value": -1}, "c": {"value": 1}}


def test_other_settings_inputs_and_formats_are_never_mixed_in(tmp_path):
    def run(folder=tmp_path, shards=SHARDS, weight=1.0):
        return run_shards(third, shards, folder=folder, settings={"weights": np.full(2, weight), "seed": 0})

    run()
    with pytest.raises(ValueError, match=r"other settings \(weights;"):
        run(weight=2.0)
    with pytest.raises(ValueError, match="other inputs"):
        run(shards={"a": 5})
    run(tmp_path / "other", weight=2.0)
    (tmp_path / "other" / "a.npz").replace(tmp_path / "a.npz")
    with pytest.raises(ValueError, match=r"a\.npz was computed from other"):
        run()
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(ValueError, match="format version 2"):
        run()


@pytest.mark.parametrize("damage", ["cut", "pickle"])
def test_a_damaged_or_pickled_shard_is_refused(tmp_path, damage):
    run_shards(third, SHARDS, folder=tmp_path)
    path = tmp_path / "a.npz"
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:100])
    else:
        np.savez(path, value=np.array([{}]))
    with pytest.raises(ValueError, match=r"a\.npz is damaged"):
        run_shards(third, SHARDS, folder=tmp_path)


def test_any_column_name_is_saved(tmp_path):
    for _ in range(2):
        saved = run_shards(lambda n: {"file": [n], "allow_pickle": [-n]}, {"a": 1}, folder=tmp_path)
        assert saved == {"a": {"file": 1, "allow_pickle": -1}}


def test_a_damaged_manifest_is_named(tmp_path):
    (tmp_path / "manifest.json").write_bytes(b"{\xff")
    with pytest.raises(ValueError, match=r"manifest\.json is damaged"):
        run_shards(third, SHARDS, folder=tmp_path)


def test_a_failed_shard_keeps_no_activations_alive():
    alive = []

    def inner():
        activations = np.ones(3)
        alive.append(weakref.ref(activations))
        raise MemoryError("full")

    def outer(_):
        try:
            inner()
        except MemoryError as error:
            raise RuntimeError("smaller batches") from error

    with pytest.raises(ShardError) as caught:
        run_shards(outer, {"a": 1})
    gc.collect()
    assert alive[0]() is None
    assert "in inner" in caught.value.errors["a"].__cause__.__notes__[0]


@pytest.mark.parametrize("names", [["a", "a"], ["sub/a"]])
def test_names_must_be_distinct_file_names(names):
    with pytest.raises(ValueError, match="distinct file names"):
        run_shards(third, [(name, 1) for name in names])
