"""Validation of output paths. Commands call it first, so that an invalid path wastes no computation."""

from collections.abc import Sequence
from pathlib import Path

from jaxfront.runtime.atomic import require_writable


def validate_output_paths(input_paths: Sequence[Path], *output_paths: Path | None) -> None:
    """Raise an error if an output cannot be written, or would overwrite an input or another output. Skip None."""
    reserved_paths = list(input_paths)
    for path in filter(None, output_paths):
        if any(_is_same_file(path, reserved_path) for reserved_path in reserved_paths):
            raise ValueError(f"{path} is already an input or an output of this command. Choose another path.")
        require_writable(path)
        reserved_paths.append(path)


def _is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths, which need not exist, refer to one file. `samefile` detects hard links."""
    return first.resolve() == second.resolve() or (first.exists() and second.exists() and first.samefile(second))
