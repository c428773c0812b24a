"""How the README and docs/ get into the book."""

import pytest

import art_ext
from report import api, manual


@pytest.fixture
def root(tmp_path):
    files = {
        "README.md": "See [a](docs/a.md).\n\n| [Z](docs/z.md) |\n",
        "CHANGELOG.md": "",
        "docs/a.md": "",
        "docs/z.md": "",
        "pkg/code.py": "pass",
        "figures/README.md": "",
        "report/book/theory.md": "",
    }
    for name, text in files.items():
        (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repo" / name).write_text(text)
    return tmp_path / "repo"


def test_pages_follow_the_readmes_table_and_unlisted_ones_come_after(root):
    assert manual.manual_pages(root) == ["README.md", "docs/z.md", "docs/a.md", "CHANGELOG.md"]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("[z](z.md#a-heading)", "[z](../docs/z.md#a-heading)"),
        ("[`x[0]`](../README.md)", "[`x[0]`](../README.md)"),
        ("[theory](../report/book/theory.md)", "[theory](../theory.md)"),
        ("[figures](../figures/README.md#credits)", "[figures](../citing.md)"),
        ("[a folder](../pkg/)", "a folder"),
        ("`f[0](x)`\n```python\nf[0](x)\n```", "`f[0](x)`\n```python\nf[0](x)\n```"),
    ],
)
def test_links_are_bent_to_the_site_and_code_is_left_alone(root, tmp_path, written, expected):
    (root / "docs/a.md").write_text(written)
    manual.copy_manual(root, tmp_path)
    assert (tmp_path / "docs/a.md").read_text() == expected


def test_a_linked_file_comes_along_and_a_missing_one_is_an_error(root, tmp_path):
    (root / "docs/a.md").write_text("[code](../pkg/code.py#L1)")
    manual.copy_manual(root, tmp_path)
    assert (tmp_path / "docs/a.md").read_text() == "[code](../pkg/code.py)"
    assert (tmp_path / "pkg/code.py").read_text() == "pass"
    (root / "pkg/code.py").unlink()
    with pytest.raises(ValueError, match=r"docs/a\.md links to \.\./pkg/code\.py"):
        manual.copy_manual(root, tmp_path)


def test_the_api_reference_has_each_public_name_once():
    names = [name for members in api.api().values() for _, name in members]
    assert len(names) == len(set(names))
    assert {*art_ext.__all__, "ssim", "image_folder", "Stepper"} - set(names) == {"__version__"}
