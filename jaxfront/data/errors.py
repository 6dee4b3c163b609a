"""Errors that carry the parameters they are about, so that each interface can print its own names for them."""

import dataclasses
from collections.abc import Callable, Sequence


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A mention of a parameter in an error message.

    Attributes:
        name: The parameter's name in Python.
        value: If not None, the mention is `name=value`.
        column: If not None, the mention is of one column of the parameter, whose label has this `repr`.
    """

    name: str
    value: object = None
    column: str | None = None

    def __str__(self) -> str:
        if self.column is not None:
            return f"Column {self.column} of {self.name}"
        if self.value is None:
            return self.name
        return f'{self.name}="{self.value}"' if isinstance(self.value, str) else f"{self.name}={self.value}"


type Name = str | Parameter
"""What a validator calls the value that it checks. A string is a parameter's name."""


def as_parameter(name: Name) -> Parameter:
    """Return `name` as a `Parameter`."""
    return name if isinstance(name, Parameter) else Parameter(name)


class InputError(ValueError):
    """Invalid input.

    Args:
        *parts: The message: literal text, and a `Parameter` for each mention of one.
        remedies: Alternative fixes, each a sequence of such parts. They are joined into a final sentence.
    """

    def __init__(self, *parts: str | Parameter, remedies: Sequence[Sequence[str | Parameter]] = ()) -> None:
        self.parts = parts
        self.remedies = remedies
        super().__init__(self.format_message(str))

    def format_message(self, format_parameter: Callable[[Parameter], str | None]) -> str:
        """Return the message in another interface's terms.

        `format_parameter` returns None for a parameter that the interface lacks. A remedy that requires such a
        parameter is omitted.
        """

        def join(parts: Sequence[str | Parameter]) -> str:
            return "".join(part if isinstance(part, str) else format_parameter(part) or str(part) for part in parts)

        advice = ", or ".join(
            join(remedy)
            for remedy in self.remedies
            if all(isinstance(part, str) or format_parameter(part) for part in remedy)
        )
        return f"{join(self.parts)} {advice[0].upper()}{advice[1:]}." if advice else join(self.parts)


class GroupTooSmallError(InputError):
    """A group has too few rows for a band or a test to hold its level."""
