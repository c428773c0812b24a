"""Finds data files in ``ART_EXT_DATA`` or the download cache, and checks each against its hash."""

import os
import shutil
import tarfile
import tempfile
from importlib.resources import files
from pathlib import Path

from art_ext.data.downloads import downloaded

CIFAR10_URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
CHECKPOINT_URL = (
    "https://raw.githubusercontent.com/cassidylaidlaw/ReColorAdv/"
    "c030c009fcf2842d9951ced1296b0d6578cee151/pretrained_models/"
)
_GITHUB = "https://raw.githubusercontent.com/"
MNIST_URL = _GITHUB + "fgnt/mnist/ae608a02b796c9ee908c082585a5f006fe05258e/"
PHOTOS_URL = _GITHUB + "yuyang-long/SSA/c955cf07c8372bfc4e9f17e647042e027f9f3b1d/dataset/"
OUTSIDE_URLS = {
    "outside/fgsm.pth": _GITHUB
    + "locuslab/fast_adversarial/54f728755e71857b632882ba6d6cef22f56e2172/MNIST/models/fgsm.pth",
    "outside/model_mnist_smallcnn.pt": _GITHUB
    + "liuye6666/adaptive_auto_attack/c3650cdbc85ff90833bbadef26e52548096841b0/model_weights/TRADES/"
    + "model_mnist_smallcnn.pt",
    "outside/cifar_small_36px.pth": _GITHUB
    + "locuslab/convex_adversarial/2cd8149249b9e90383af10fc7e9b9fe90166813e/models_scaled_l2/cifar_small_36px.pth",
}
CIFAR10_ARCHIVE = "cifar-10-binary.tar.gz"
CIFAR10_FOLDER = "cifar-10-batches-bin"

SHA256 = {
    "checkpoints/normal.resnet32.pt": "d509ac1820d7f25398913559d7e81a13229b1e7adc5648e3bfa5e22dc137f850",
    "checkpoints/delta.resnet32.pt": "ab473e82c38e813de88209ddc6ecf392fc488ebaf68b07589b6e04a97157c9a6",
    "checkpoints/stadv.resnet32.pt": "7c1470cced359b490de209e86e3fac63c525185fbdd58afaf03c5e5d069f1ec1",
    "checkpoints/stadv_delta.resnet32.pt": "7fc479a46acc781b503bcca2025ffe5bddd255ebb3ef4a949507a358a558db5b",
    f"{CIFAR10_FOLDER}/test_batch.bin": "8e2eb146ae340b09e24670f29cabc6326dba54da8789dab6768acf480273f65b",
    f"{CIFAR10_FOLDER}/data_batch_1.bin": "cee916563c9f80d84e3cc88e17fdc0941787f1244f00a67874d45b261883ada5",
    f"{CIFAR10_FOLDER}/data_batch_2.bin": "a591ca11fa1708a91ee40f54b3da4784ccd871ecf2137de63f51ada8b3fa57ed",
    "mnist/t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "mnist/t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
    "outside/fgsm.pth": "07536ed24c714dac89507d38ffc0090f110de3cd70c40d02d8d56491e187905b",
    "outside/model_mnist_smallcnn.pt": "5b99888064f692047d5592b38df2dde126aa1b991a26c6aad683ce709634bea0",
    "outside/cifar_small_36px.pth": "d99894f1fe2866dd3509d3b2a69e16110e58c8d04bd696a070ad6e23d22f11b7",
}
_PHOTO_SUMS = (files("art_ext.data") / "photos.sha256").read_text(encoding="utf-8").splitlines()
SHA256 |= {name: digest for digest, name in map(str.split, _PHOTO_SUMS)}
# Only the MD5 of these is known.
MD5 = {
    CIFAR10_ARCHIVE: "c32a1d4ab5d03f1284b67883e8d87530",
    f"{CIFAR10_FOLDER}/data_batch_3.bin": "942cd6a4bcdd0dd3c604fbe906cb4421",
    f"{CIFAR10_FOLDER}/data_batch_4.bin": "ae636b3ba5c66a11e91e8cb52e771fcb",
    f"{CIFAR10_FOLDER}/data_batch_5.bin": "53f37980c15c3d472c316c40844f3f0d",
}


def fetch(name: str) -> Path:
    """Return the path of a data file whose hash has just been checked.

    If ``ART_EXT_DATA`` names a folder, the file comes from there and nothing is downloaded or written.
    Otherwise it comes from the user's cache, where a missing or damaged file is downloaded again.

    :param name: A key of ``SHA256`` or ``MD5``, such as ``"checkpoints/delta.resnet32.pt"``.
    :raises OSError: If there is no intact copy. The message says which file to put where.
    """
    import pooch

    if name not in SHA256 | MD5:
        known = [each for each in SHA256 | MD5 if not each.startswith("photos/images/")]
        raise ValueError(f"Unknown data file {name!r}. Choose from {', '.join(known)}, or the first 100 photos.")
    if folder := os.environ.get("ART_EXT_DATA"):
        return _users_copy(name, Path(folder).expanduser())
    cache = pooch.os_cache("art_ext")
    if not _is_intact(cache / name, name):
        if name.startswith(CIFAR10_FOLDER):
            _extract(fetch(CIFAR10_ARCHIVE), name, cache / name)
        else:
            _download(name, cache / name)
    return cache / name


def _known_hash(name: str) -> tuple[str, str]:
    return ("sha256", SHA256[name]) if name in SHA256 else ("md5", MD5[name])


def _is_intact(path: Path, name: str) -> bool:
    import pooch

    algorithm, digest = _known_hash(name)
    return path.is_file() and pooch.file_hash(str(path), algorithm) == digest


def _url(name: str) -> str:
    folder, _, file = name.partition("/")
    urls = {"checkpoints": CHECKPOINT_URL + file, "mnist": MNIST_URL + file, "photos": PHOTOS_URL + file}
    return OUTSIDE_URLS.get(name) or urls.get(folder, CIFAR10_URL)


def _users_copy(name: str, folder: Path) -> Path:
    path = folder / name
    if _is_intact(path, name):
        return path
    source = f"{name} from the archive {_url(name)}" if name.startswith(CIFAR10_FOLDER) else _url(name)
    remedy = f"Put {source} at {path}, or unset ART_EXT_DATA to have it downloaded."
    if not path.is_file():
        raise FileNotFoundError(f"ART_EXT_DATA is {folder}, which lacks {name}. {remedy}")
    algorithm, digest = _known_hash(name)
    raise OSError(f"{path} is damaged or another file: its {algorithm} should be {digest}. {remedy}")


def _download(name: str, path: Path) -> None:
    import pooch

    # pooch writes to a temporary file and renames it only once the hash matches.
    downloaded(
        lambda: pooch.retrieve(_url(name), ":".join(_known_hash(name)), path.name, path.parent, progressbar=True),
        _url(name),
        f"Try again, or get that file another way and put it at {path}, or set ART_EXT_DATA to a folder that "
        "holds the data",
    )


def _extract(archive: Path, name: str, path: Path) -> None:
    """Copy out the bytes of one regular member, so that the archive never chooses where anything goes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive) as members, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        member = next((member for member in members if member.name == name and member.isfile()), None)
        if member and (content := members.extractfile(member)):
            with partial.open("wb") as output:
                shutil.copyfileobj(content, output)
        if not _is_intact(partial, name):
            raise OSError(f"{archive} holds no intact {name}. Put a good copy of that file at {path}.")
        partial.replace(path)
