"""Users' paths, and files that are either whole or absent."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

StrPath = str | os.PathLike[str]


def as_path(path: StrPath) -> Path:
    return Path(path).expanduser()


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Where to write what is to become `path`. A kill or a full disk leaves the old file, and errors name `path`."""
    file = as_path(path)
    try:
        if file.exists() and not file.is_file():  # A pipe or a device must not be replaced.
            yield file
            return
        target = file.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as scratch:
            yield (partial := Path(scratch, file.name))
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(target)
    except OSError as error:
        raise type(error)(error.errno, f"Could not save {file}: {error.strerror or error}") from error


def printable(text: str, encoding: str | None = None) -> str:
    """`text` with an escape for each character that the encoding lacks; by default that of standard output.

    >>> print(printable("café δ", "cp1252"))
    café \\N{GREEK SMALL LETTER DELTA}
    """
    encoding = encoding or getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "namereplace").decode(encoding)
