"""Downloads that are tried again when they break off, and that fail with one kind of error."""

import time
from collections.abc import Callable
from typing import TypeVar

REVISIONS = {
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/vgg16.tv_in1k": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
}
"""The commits of the Hugging Face repositories that are defaults here."""
PAUSES = (0.2, 1.0)
"""Seconds before the second and the third try."""
T = TypeVar("T")


def downloaded(download: Callable[[], T], what: str, remedy: str) -> T:
    """The result of ``download()``, which gets three tries unless the server refuses the request."""
    pauses = list(PAUSES)
    while True:
        try:
            return download()
        # The HTTP clients of pooch, torch and huggingface_hub share no narrower class.
        except Exception as error:
            status = getattr(getattr(error, "response", None), "status_code", None)
            if not pauses or status in (401, 403, 404):
                raise OSError(f"Could not download {what}. {remedy}. The cause: {error}") from error
            time.sleep(pauses.pop(0))


def hub_weights(repository: str, file: str = "model.safetensors") -> str:
    """The path of a file of one of ``REVISIONS``, in Hugging Face's cache."""
    from huggingface_hub import hf_hub_download

    revision = REVISIONS[repository]
    return downloaded(
        lambda: hf_hub_download(repository, file, revision=revision),
        repository,
        hub_remedy(f"{repository} {file} --revision {revision}"),
    )


def hub_remedy(arguments: str) -> str:
    return (
        f"Try again, or run `hf download {arguments}` on a connected machine and copy its "
        "~/.cache/huggingface/hub to this one"
    )
