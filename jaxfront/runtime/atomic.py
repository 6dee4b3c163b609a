"""Atomic file writes."""

import contextlib
import errno
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

type FilePath = str | os.PathLike[str]


@contextlib.contextmanager
def write_atomically(path: FilePath) -> Iterator[Path]:
    """Yield a temporary file beside `path`, which replaces it and takes its mode once the block has finished."""
    with _create_temporary_file(path) as temporary:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())
        temporary.replace(Path(path).resolve())


def require_writable(path: FilePath) -> None:
    """Raise the `OSError` that `write_atomically(path)` would, without changing `path`."""
    with _create_temporary_file(path):
        pass


@contextlib.contextmanager
def _create_temporary_file(path: FilePath) -> Iterator[Path]:
    target = Path(path).resolve()
    prefix = f".jaxfront-{zlib.crc32(os.fsencode(target.name)):08x}"
    temporary = target.with_name(f"{prefix}.{os.getpid()}.{secrets.token_hex(4)}.part")
    try:
        if not target.parent.is_dir() or (target.exists() and not target.is_file()):
            raise FileNotFoundError(errno.ENOENT, "it must be a file in a directory that exists")
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, "the file is read-only")
        _remove_abandoned_files(target.parent, prefix)
        temporary.touch(0o600 if target.exists() else 0o666)
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
    except OSError as error:
        raise type(error)(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def _remove_abandoned_files(directory: Path, prefix: str) -> None:
    """Delete the temporary files that killed writers of the same target left."""
    for file in directory.glob(f"{prefix}.[0-9]*.*.part"):
        import psutil

        with contextlib.suppress(OSError, psutil.Error):
            pid = int(file.name.split(".")[2])
            # A process that started after the last write has only inherited the id.
            if not psutil.pid_exists(pid) or psutil.Process(pid).create_time() > file.stat().st_mtime + 1:
                file.unlink()
