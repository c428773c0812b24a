"""Finds data files in ``ART_EXT_DATA`` or the download cache, and checks each against its hash."""

import os
import tarfile
from importlib.resources import files
from pathlib import Path

import pooch
from pooch.hashes import hash_matches

from art_ext.data.downloads import downloaded
from art_ext.storage import as_path, replacing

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
    if name not in _registry():
        known = [each for each in _registry() if not each.startswith("photos/images/")]
        raise ValueError(f"Unknown data file {name!r}. Choose from {', '.join(known)}, or the first 100 photos.")
    own = os.environ.get("ART_EXT_DATA")
    store = pooch.Pooch(as_path(own or pooch.os_cache("art_ext")), "", _registry(), {name: _url(name)})
    path, in_archive = store.abspath / name, name.startswith(CIFAR10_FOLDER)
    if path.is_file() and hash_matches(path, store.registry[name]):
        return path
    if own:
        source = f"{name} from the archive {_url(name)}" if in_archive else _url(name)
        remedy = f"Put {source} at {path}, or unset ART_EXT_DATA to have it downloaded."
        if not path.is_file():
            raise FileNotFoundError(f"ART_EXT_DATA is {own}, which lacks {name}. {remedy}")
        raise OSError(f"{path} is damaged or another file: its hash should be {store.registry[name]}. {remedy}")
    if in_archive:
        _extract(fetch(CIFAR10_ARCHIVE), name, path)
    else:
        # pooch writes to a temporary file and renames it only once the hash matches.
        remedy = (
            f"Try again, or get that file another way and put it at {path}, or set ART_EXT_DATA to a folder with it"
        )
        downloaded(lambda: store.fetch(name, progressbar=True), _url(name), remedy)
    return path


def _registry() -> dict[str, str]:
    return SHA256 | {name: f"md5:{digest}" for name, digest in MD5.items()}


def _url(name: str) -> str:
    folder, _, file = name.partition("/")
    urls = {"checkpoints": CHECKPOINT_URL + file, "mnist": MNIST_URL + file, "photos": PHOTOS_URL + file}
    return OUTSIDE_URLS.get(name) or urls.get(folder, CIFAR10_URL)


def _extract(archive: Path, name: str, path: Path) -> None:
    """Copy out the bytes of one regular member, so that the archive never chooses where anything goes."""
    with tarfile.open(archive) as members, replacing(path) as partial:
        member = next((member for member in members if member.name == name and member.isfile()), None)
        content = member and members.extractfile(member)
        partial.write_bytes(content.read() if content else b"")
        if not hash_matches(partial, _registry()[name]):
            raise OSError(f"{archive} holds no intact {name}. Put a good copy of that file there.")
