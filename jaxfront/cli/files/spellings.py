"""Deciding which cell texts are spellings of one label."""

import collections
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from jaxfront.cli.files.numbers import BOOLEANS, DECIMAL_MARKS, parse_number
from jaxfront.data.limits import MIN_SHARED_ROWS
from jaxfront.data.results import format_values
from jaxfront.data.text import normalize_label

ANSWERS = BOOLEANS | {"yes": 1.0, "no": 0.0}
MAX_CODE_LENGTH = 3
"""In codes such as the genotypes AA and Aa, or the ratings AAA and Aaa, case has a meaning. In words it has none."""


def _normalize_keeping_case(label: str) -> str:
    return unicodedata.normalize("NFKC", label).strip().removesuffix(".")


def merge_spellings(label_counts: Mapping[str, int], case: str | None, column_name: str) -> dict[str, str]:
    """Map each text to the most frequent spelling of its label. Raise `ValueError` if its case may have a meaning."""
    spellings = collections.defaultdict(list)
    for label in sorted(label_counts, key=lambda label: (-label_counts[label], label)):
        spellings[_normalize_keeping_case(label) if case == "keep" else normalize_label(label)].append(label)
    for key, variants in spellings.items():
        if case is None and len(key) <= MAX_CODE_LENGTH and key not in ANSWERS:
            counts: collections.Counter[str] = collections.Counter()
            for label in variants:
                counts[_normalize_keeping_case(label)] += label_counts[label]
            if len(codes := [code for code, count in counts.items() if count >= MIN_SHARED_ROWS]) > 1:
                raise ValueError(
                    f"Column {column_name!r} has the labels {format_values(codes)}, which differ only in case. "
                    "Pass --case keep if they are different, or --case merge if they are one."
                )
    return {label: variants[0].strip() for variants in spellings.values() for label in variants}


def match_known_labels(texts: Sequence[str], known_labels: Sequence[Any]) -> dict[str, Any]:
    """Map each of `texts` that spells exactly one of a model's `known_labels` to it, by the closest kind of match."""
    matches: dict[str, Any] = {}
    for compute_key in (str, _normalize_keeping_case, normalize_label, _compute_value_key):
        known_by_key = collections.defaultdict(list)
        for label in known_labels:
            known_by_key[compute_key(str(label))].append(label)
        for text in texts:
            if text not in matches and len(labels := known_by_key.get(compute_key(text), [])) == 1:
                matches[text] = labels[0]
    return matches


def _compute_value_key(text: str) -> Any:
    """Return a key that 1, 1.0, 01, true and yes share, as programs export the same value."""
    key = normalize_label(text).removesuffix(" 00:00:00")
    return ANSWERS.get(key, next((number[0] for mark in DECIMAL_MARKS if (number := parse_number(key, mark))), key))
