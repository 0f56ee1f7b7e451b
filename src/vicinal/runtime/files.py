"""Writing a file so that nothing is lost if the writing fails."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` only if all goes well."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is not a regular file")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only")
    draft = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        draft.touch()
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror}") from None
    try:
        if target.exists():
            shutil.copymode(target, draft)
        mode = draft.stat().st_mode
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.chmod(mode)  # a writer may have made the file anew
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
