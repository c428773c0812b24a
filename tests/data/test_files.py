import hashlib
import io
import socket
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pooch
import pytest

from art_ext.data import (
    CIFAR10_CLASSES,
    downloads,
    fetch,
    files,
    imagenet_classes,
    load_cifar10,
    load_photos,
    sample_images,
)

CHECKPOINT = "checkpoints/delta.resnet32.pt"
TEST_BATCH = "cifar-10-batches-bin/test_batch.bin"
WEIGHTS = bytes(range(256)) * 64
RECORDS = np.random.default_rng(0).integers(0, 256, (3, 3073), dtype=np.uint8)
RECORDS[:, 0] = (7, 0, 9)


def stored_files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty download cache, with the hashes of this module's small files in place of the real ones."""
    monkeypatch.delenv("ART_EXT_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setitem(files.SHA256, CHECKPOINT, hashlib.sha256(WEIGHTS).hexdigest())
    monkeypatch.setitem(files.SHA256, TEST_BATCH, hashlib.sha256(RECORDS).hexdigest())
    return tmp_path / "cache"


def download_from(port, monkeypatch):
    monkeypatch.setattr(files, "CHECKPOINT_URL", f"http://127.0.0.1:{port}/")
    monkeypatch.setattr(files, "CIFAR10_URL", f"http://127.0.0.1:{port}/cifar.tar.gz")


@pytest.fixture
def server(cache, monkeypatch):
    reply = SimpleNamespace(body=WEIGHTS, status=200, cut_at=None, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply.requests.append(self.path)
            self.send_response(reply.status)
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            self.wfile.write(reply.body[: reply.cut_at])

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        download_from(http.server_port, monkeypatch)
        yield reply
        http.shutdown()


def serve_archive(server, monkeypatch, members):
    """Serve a trusted archive of ``members``: bytes for a file, or a string for a link's target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    server.body = buffer.getvalue()
    monkeypatch.setitem(files.MD5, files.CIFAR10_ARCHIVE, hashlib.md5(server.body).hexdigest())


def test_a_file_is_downloaded_once(server, cache):
    assert fetch(CHECKPOINT) == fetch(CHECKPOINT) == cache / CHECKPOINT
    assert (cache / CHECKPOINT).read_bytes() == WEIGHTS
    assert server.requests == ["/delta.resnet32.pt"]


def test_a_damaged_cached_file_is_replaced(server):
    fetch(CHECKPOINT).write_bytes(b"damaged")
    assert fetch(CHECKPOINT).read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("field", "fault"),
    [("body", WEIGHTS[::-1]), ("cut_at", 100), ("status", 403)],
    ids=["corrupt", "cut", "403"],
)
def test_a_failed_download_leaves_nothing_and_can_be_retried(server, cache, field, fault):
    sound = getattr(server, field)
    setattr(server, field, fault)
    with pytest.raises(OSError, match="Could not download") as error:
        fetch(CHECKPOINT)
    assert str(cache / CHECKPOINT) in str(error.value)
    assert stored_files(cache) == []

    setattr(server, field, sound)
    assert fetch(CHECKPOINT).read_bytes() == WEIGHTS


def test_a_broken_transfer_is_tried_again_and_a_refusal_is_not(server, monkeypatch):
    server.cut_at = 100
    monkeypatch.setattr(downloads.time, "sleep", lambda _: setattr(server, "cut_at", None))
    assert fetch(CHECKPOINT).read_bytes() == WEIGHTS
    fetch(CHECKPOINT).unlink()
    server.status = 404
    with pytest.raises(OSError, match="Could not download"):
        fetch(CHECKPOINT)
    assert len(server.requests) == 3


def test_hugging_face_is_asked_for_the_pinned_revision_and_fails_with_our_error(server, monkeypatch, tmp_path):
    address = files.CHECKPOINT_URL + "{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    server.status = 404
    with pytest.raises(OSError, match=r"Could not download timm/vgg16.*hf download .* --revision b8d8aa2d"):
        downloads.hub_weights("timm/vgg16.tv_in1k")
    assert f"/resolve/{downloads.REVISIONS['timm/vgg16.tv_in1k']}/" in server.requests[0]


def test_offline_the_error_says_which_file_to_put_where(cache, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        download_from(deaf.getsockname()[1], monkeypatch)
        with pytest.raises(OSError, match=r"download http://\S+/cifar\.tar\.gz") as error:
            load_cifar10()
        assert str(cache / "cifar-10-binary.tar.gz") in str(error.value)

        with pytest.raises(OSError, match=r"download http://\S+/delta\.resnet32\.pt"):
            fetch(CHECKPOINT)
        (cache / CHECKPOINT).write_bytes(WEIGHTS)
        assert fetch(CHECKPOINT) == cache / CHECKPOINT


def test_cifar10_is_downloaded_and_decoded(server, monkeypatch):
    serve_archive(server, monkeypatch, {TEST_BATCH: RECORDS.tobytes()})
    x, y = load_cifar10(count=3)
    assert (x.dtype, y.dtype, x.shape) == (np.float32, np.int64, (3, 3, 32, 32))
    assert y.tolist() == [7, 0, 9]
    np.testing.assert_array_equal(x.reshape(3, -1), RECORDS[:, 1:] / np.float32(255))


def test_only_the_wanted_member_leaves_the_archive(server, monkeypatch, tmp_path):
    strays = {"../outside": b"!", str(tmp_path / "absolute"): b"!", "cifar-10-batches-bin": str(tmp_path)}
    serve_archive(server, monkeypatch, strays | {TEST_BATCH: RECORDS.tobytes()})
    fetch(TEST_BATCH)
    assert stored_files(tmp_path) == [f"cache/{TEST_BATCH}", "cache/cifar-10-binary.tar.gz"]


@pytest.mark.parametrize("members", [{}, {TEST_BATCH: b"other"}, {TEST_BATCH: "../elsewhere"}])
def test_a_missing_wrong_or_linked_member_is_refused(server, cache, monkeypatch, members):
    serve_archive(server, monkeypatch, members)
    with pytest.raises(OSError, match="holds no intact"):
        fetch(TEST_BATCH)
    assert stored_files(cache) == ["cifar-10-binary.tar.gz"]


def test_the_users_folder_is_checked_and_never_written(server, monkeypatch, tmp_path):
    path = tmp_path / "mine" / CHECKPOINT
    monkeypatch.setenv("ART_EXT_DATA", str(tmp_path / "mine"))
    with pytest.raises(FileNotFoundError, match="unset ART_EXT_DATA") as error:
        fetch(CHECKPOINT)
    assert str(path) in str(error.value)
    assert list(tmp_path.iterdir()) == []

    path.parent.mkdir(parents=True)
    path.write_bytes(WEIGHTS[:-1])
    with pytest.raises(OSError, match="damaged"):
        fetch(CHECKPOINT)
    assert path.read_bytes() == WEIGHTS[:-1]

    path.write_bytes(WEIGHTS)
    assert fetch(CHECKPOINT) == path
    assert server.requests == []


def test_only_the_batches_needed_are_read(data_folder, monkeypatch, tmp_path):
    (tmp_path / files.CIFAR10_FOLDER).mkdir()
    first, second = (f"{files.CIFAR10_FOLDER}/data_batch_{number}.bin" for number in (1, 2))
    for name in (first, second):
        (tmp_path / name).symlink_to(fetch(name).resolve())
    monkeypatch.setenv("ART_EXT_DATA", str(tmp_path))

    x, y = load_cifar10("train", 10_001)
    record = np.fromfile(tmp_path / second, np.uint8, 3073)
    assert y[-1] == record[0]
    np.testing.assert_array_equal(np.rint(x[-1] * 255).ravel(), record[1:])
    with pytest.raises(FileNotFoundError, match=r"data_batch_3\.bin"):
        load_cifar10("train", 20_001)


def test_the_cifar10_samples_are_the_first_test_images(data_folder):
    for sample, original in zip(sample_images("cifar10"), load_cifar10(count=20), strict=True):
        np.testing.assert_array_equal(sample, original, strict=True)


@pytest.mark.parametrize(("dataset", "side", "first"), [("imagenet", 224, "bull mastiff"), ("cifar10", 32, "cat")])
def test_samples_are_labelled_8_bit_images(monkeypatch, dataset, side, first):
    monkeypatch.delenv("ART_EXT_DATA", raising=False)
    x, y = sample_images(dataset)
    assert (x.shape, x.dtype, y.shape) == ((20, 3, side, side), np.float32, (20,))
    assert (x.min(), x.max()) == (0, 1)
    np.testing.assert_array_equal(np.rint(x * 255) / 255, x)
    assert (imagenet_classes() if dataset == "imagenet" else CIFAR10_CLASSES)[y[0]] == first


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (load_cifar10, ["valid"], "'test' or 'train'"),
        (load_cifar10, ["test", 10_001], "from 0 to 10000"),
        (load_cifar10, ["test", -1], "from 0 to 10000"),
        (load_cifar10, ["test", 2.5], "whole number"),
        (sample_images, ["mnist"], "'imagenet' or 'cifar10'"),
        (fetch, ["../other"], "Unknown data file"),
    ],
)
def test_bad_arguments_are_named(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


def test_the_photographs_have_imagenets_labels(data_folder):
    x, y = load_photos(4)
    assert (x.shape, x.dtype, y[:2].tolist()) == ((4, 3, 224, 224), np.float32, [305, 883])
    np.testing.assert_array_equal(x, np.float32(np.rint(255 * x)) / 255)
    with pytest.raises(ValueError, match="0 to 100"):
        load_photos(101)


def test_a_photograph_is_downloaded_from_its_pinned_source():
    names = [name for name in files.SHA256 if name.startswith("photos/images/")]
    assert len(names) == 100
    assert files._url(names[0]).endswith(f"/c955cf07c8372bfc4e9f17e647042e027f9f3b1d/dataset/{names[0][7:]}")
