"""Files that appear whole or not at all."""

from __future__ import annotations

import errno
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from brainc.dsl.diagnostics.errors import Error, Span, error
from brainc.formats.leftovers import removed_if_terminated

_ADVICE = {
    errno.ENOENT: "create its folder first",
    errno.ENOSPC: "free some space, or write to another disk",
    errno.EDQUOT: "free some of your quota, or write to another disk",
    errno.EACCES: "change the permissions, or write to another place",
}


def write_atomically(path: str | os.PathLike[str], data: bytes | Iterable[bytes | memoryview]) -> None:
    """Creates the folders on the way to `path`, too."""
    path = os.fspath(path)
    make_folder_of(path)
    with replacing(path) as file:
        file.writelines([data] if isinstance(data, bytes) else data)


def make_folder_of(path: str) -> None:
    with writing(path):
        if os.path.isfile(folder := os.path.dirname(path) or "."):
            raise NotADirectoryError(errno.ENOTDIR, f"{folder} is a file, not a folder")
        os.makedirs(folder, exist_ok=True)


@contextmanager
def writing(path: str) -> Iterator[None]:
    """Reports the system's refusals as errors about `path`."""
    try:
        yield
    except OSError as cause:
        raise cannot_write(path, cause) from None


def cannot_write(path: str, cause: OSError) -> Error:
    return error(f"cannot write {path}: {cause.strerror or cause}", Span(path), help=_ADVICE.get(cause.errno or 0, ""))


def destination(path: str) -> str:
    """The file to replace. A rename would destroy a link or a device, and ignore that a file is read-only."""
    target = os.path.realpath(path)
    with writing(path), suppress(FileNotFoundError):
        if not stat.S_ISREG(mode := os.stat(target).st_mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "a pipe or a device"
            raise error(f"cannot write {path}: it is {kind}", Span(path), help="give the name of an ordinary file")
        if not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return target


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only if the block ends normally."""
    target = destination(path)
    # Made with `open`, since `tempfile` would make it private whatever the umask says.
    temporary = os.path.join(os.path.dirname(target), f".brainc-{secrets.token_hex(8)}.tmp")
    with writing(path), removed_if_terminated(temporary):
        try:
            with open(temporary, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, target)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise
