"""Error messages that name flags instead of the library's parameters."""

import sys
from collections.abc import Container

from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.text import escape_controls

RENAMED_FLAGS = {
    "y": "--target",
    "sensitive_features": "--group",
    "control_features": "--control",
    "sample_weight": "--weight",
    "clusters": "--cluster",
    "scores": "--score",
    "row_ids": "--id",
    "random_state": "--seed",
    "target": "--excess",  # the parameter of `allocate`
}
"""The flag of any other parameter is its name with hyphens."""


def format_flag(parameter: Parameter, command_flags: Container[str]) -> str | None:
    """Return the command line's name for `parameter`, or None if its flag is not in `command_flags`."""
    if parameter.column is not None:
        return f"Column {parameter.column}"
    if parameter.name == "X":
        return "The file"
    flag = RENAMED_FLAGS.get(parameter.name, f"--{parameter.name.replace('_', '-')}")
    if flag not in command_flags:
        return None
    if parameter == Parameter("ties", "split"):
        return "--ties split with --id"
    return flag if parameter.value is None else f"{flag} {parameter.value}"


def format_error(error: Exception, command_flags: Container[str]) -> str:
    """Return the message of `error` for a command that accepts `command_flags`."""
    if isinstance(error, InputError):
        return error.format_message(lambda parameter: format_flag(parameter, command_flags))
    return str(error) or type(error).__name__


def print_error(message: str) -> None:
    """Print `message` to stderr as one line. It may quote a file, so control characters are escaped."""
    print("Error:", escape_controls(" ".join(message.splitlines())), file=sys.stderr)
