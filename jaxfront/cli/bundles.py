"""Bundles: dataclasses whose fields are flags, so that several commands can share a set of flags."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any


def expand_bundles(command: Callable[..., None]) -> Callable[..., None]:
    """Return `command` with each dataclass parameter replaced by that dataclass's fields.

    typer derives flags from a signature and does not support dataclasses. The wrapper collects the fields' values
    into instances again before it calls `command`.
    """
    parameters: list[inspect.Parameter] = []
    bundle_types: dict[str, Any] = {}
    for parameter in inspect.signature(command).parameters.values():
        if dataclasses.is_dataclass(parameter.annotation):
            bundle_types[parameter.name] = parameter.annotation
            parameters += inspect.signature(bundle_types[parameter.name]).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def call_with_bundles(**values: Any) -> None:
        bundles = {
            name: bundle_type(**{field.name: values.pop(field.name) for field in dataclasses.fields(bundle_type)})
            for name, bundle_type in bundle_types.items()
        }
        command(**values, **bundles)

    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters])
    call_with_bundles.__signature__ = signature  # type: ignore[attr-defined]
    call_with_bundles.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return call_with_bundles
