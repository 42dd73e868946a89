"""The on-disk cache of compiled code. Files appear whole or not at all, so processes can share it without locks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path


def folder(section: str) -> Path:
    path = Path(os.environ.get("TVMOP_CACHE_DIR") or user_cache_path("tvmop")).absolute() / section
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` in one step if the block succeeds."""
    with TemporaryDirectory(prefix=".tvmop-", dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        yield draft
        draft.replace(path)
