import os
from pathlib import Path

import pytest
import torch


@pytest.fixture(scope="session")
def data_folder():
    """The folder with CIFAR-10 and the checkpoints; tests never download those."""
    if not os.environ.get("ART_EXT_DATA"):
        pytest.skip("needs CIFAR-10 and the checkpoints: set ART_EXT_DATA (see docs/data.md)")
    return Path(os.environ["ART_EXT_DATA"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


def pytest_report_header():
    from art_ext.models import describe_device

    return f"device: {describe_device('cuda:0' if torch.cuda.is_available() else 'cpu')}"
