"""The ``art-ext`` command: a study from a folder of images to tables and plots."""

from collections.abc import Sequence

from art_ext.cli.options import make_parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = make_parser().parse_args(arguments)
    # Importing PyTorch takes seconds, which `--help` and a mistyped option should not wait for.
    from art_ext.cli.command import run

    return run(options)
