"""Parsing and validation of the values of flags."""

import csv
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jaxfront.data.text import normalize_name

if TYPE_CHECKING:
    from jaxfront.formulas.losses import Loss


def parse_list(text: str) -> list[str]:
    """Return the non-blank items of a comma-separated list. An item that contains a comma is quoted, as in CSV."""
    return [item for item in next(csv.reader([text], skipinitialspace=True), []) if item.strip()]


def parse_number(text: str, flag: str, keywords: Sequence[str] = ()) -> Any:
    """Return `text` as a float, or unchanged if it is in `keywords`. Otherwise raise `ValueError`, naming `flag`."""
    try:
        return text if text in keywords else float(text)
    except ValueError:
        alternatives = "".join(f", or {keyword}" for keyword in keywords)
        raise ValueError(f"{flag} takes a number{alternatives}, not {text!r}.") from None


def parse_ridge(text: str) -> Any:
    """Return the value of `--ridge`: a float, or "loo"."""
    return parse_number(text, "--ridge", ["loo"])


def parse_loss(text: str) -> "Loss":
    """Return the value of `--loss`: a loss's name, with hyphens or underscores, or "tweedie:POWER"."""
    from jaxfront.formulas.losses import LOSSES_BY_NAME, Tweedie

    name, _, power = text.strip().lower().replace("-", "_").partition(":")
    if name == "tweedie" and power:
        return Tweedie(parse_number(power, "--loss tweedie:POWER"))
    if name not in LOSSES_BY_NAME or power:
        raise ValueError(
            f"--loss takes {', '.join(LOSSES_BY_NAME)} or tweedie:POWER, such as tweedie:1.5, not {text!r}."
        )
    return LOSSES_BY_NAME[name]


def parse_group_values(text: str, flag: str, groups: Sequence[Any]) -> Any:
    """Return a float for "N", a list for "N,N", or a dict by group for "LABEL=N,LABEL=N".

    Labels are matched to `groups` by `normalize_name`. An unmatched label is kept, for the library to reject.
    """
    from jaxfront.data.labels import spell_label

    items = parse_list(text)
    if not any("=" in item for item in items):
        values = [parse_number(item, flag) for item in items]
        return values[0] if len(values) == 1 else values
    groups_by_key = {normalize_name(spell_label(group)): group for group in groups}
    return {
        groups_by_key.get(normalize_name(label), label): parse_number(value, flag)
        for label, _, value in (item.rpartition("=") for item in items)
    }


def parse_assignments(entries: Sequence[str], flag: str, form: str) -> dict[str, str]:
    """Return the value of each key among `entries` such as "KEY=VALUE". `form` is how an error describes them."""
    values = {}
    for entry in entries:
        key, separator, value = entry.partition("=")
        if not key or not separator or key in values:
            raise ValueError(f"{flag} takes {form}, with each {form.partition('=')[0].lower()} once; got {entry!r}.")
        values[key] = value
    return values


def require_distinct_groups(column_names: Sequence[str]) -> None:
    """Raise `ValueError` if two values of `--group` name the same column."""
    if len(set(map(normalize_name, column_names))) < len(column_names):
        raise ValueError(f"--group names one column twice; got {list(column_names)}.")
