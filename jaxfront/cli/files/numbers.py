"""Reading cells as numbers: with either decimal mark, thousands separators, money and percentages."""

import contextlib
import dataclasses
import functools
import math
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxfront.cli.files.options import ReadOptions
from jaxfront.cli.files.table import convert_to_text
from jaxfront.data.array_types import Floats, Mask

DECIMAL_MARKS = (".", ",")
BOOLEANS = {"true": 1.0, "false": 0.0}
CURRENCY = r"[$€£¥₹]"
ASCII_FORMS = {0xFEE0 + code: code for code in range(0x21, 0x7F)} | {0x2212: ord("-")}
"""Full-width characters and the minus sign. Unicode's own normalization would also turn 10² into 102."""
PLAIN = ""
"""The unit of a number that has no symbol."""
PROBE_ROWS = 64
"""Most readings of a column fail within its first rows, which spares parsing a whole batch slowly."""


@functools.cache
def _compile_pattern(mark: str, thousands: str | None) -> re.Pattern[str]:
    separators = re.escape(thousands or ("." if mark == "," else ",") + "'\u2019 \u00a0\u202f")
    # A separator counts only before three digits, so that 1,5 is never 15. Inner groups of two are Indian lakhs.
    grouped = rf"[1-9]\d{{0,2}}(?P<separator>[{separators}])(?:\d{{2,3}}(?P=separator))*\d{{3}}"
    return re.compile(
        rf"(?P<open>\()?(?P<sign>[-+])?(?:(?P<prefix>{CURRENCY})\s?)?(?P<inner_sign>[-+])?(?P<whole>{grouped}|\d*)"
        rf"(?:{re.escape(mark)}(?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?(?P<final_sign>-)?"
        rf"(?:\s?(?P<suffix>%|{CURRENCY}))?(?(open)\))"
    )


def parse_number(text: str, mark: str, thousands: str | None = None) -> tuple[float, str] | None:
    """Return the finite number that `text` spells with the decimal `mark`, and its unit symbol, or None."""
    match = _compile_pattern(mark, thousands).fullmatch(text.translate(ASCII_FORMS))
    if not match or not (match["whole"] or match["fraction"]) or (match["prefix"] and match["suffix"]):
        return None
    signs = [sign for sign in match.group("open", "sign", "inner_sign", "final_sign") if sign]
    fraction = match["fraction"] or ""
    if len(signs) > 1 or (mark == "," and match["prefix"] in ("$", "£") and len(fraction) == 3):
        return None
    exponent = int((match["exponent"] or "e0")[1:]) - 2 * (match["suffix"] == "%")
    whole = match["whole"].replace(match["separator"] or " ", "")
    value = float(f"{'-' if signs and signs[0] != '+' else ''}{whole or 0}.{fraction}e{exponent}")
    return (value, match["prefix"] or match["suffix"] or PLAIN) if math.isfinite(value) else None


class Numbers(NamedTuple):
    """Cells as numbers.

    Attributes:
        values: NaN where a cell is missing or invalid.
        is_invalid: Whether a cell is neither missing nor a finite number.
        units: The unit symbols of the cells that are not 0.
    """

    values: Floats
    is_invalid: Mask
    units: frozenset[str] = frozenset([PLAIN])


class NumberParser:
    """Parses cells under the missing-value markers and the thousands separator of `options`."""

    def __init__(self, options: ReadOptions) -> None:
        self._markers = pa.array(options.markers)
        self._thousands = options.thousands
        parsed_markers = (parse_number(marker, ".") for marker in options.missing)
        self._numeric_markers = [parsed[0] for parsed in parsed_markers if parsed]

    def parse(self, cells: pa.Array, mark: str, allows_booleans: bool) -> Numbers:
        """Return the numbers in `cells`. True and false, as text, are 1 and 0 if `allows_booleans`."""
        numbers = (
            _cast_finite(cells) if is_numeric(cells.type) or (mark == "." and pa.types.is_string(cells.type)) else None
        )
        if numbers is None:
            texts = pc.utf8_trim_whitespace(convert_to_text(cells))
            texts = pc.if_else(pc.is_in(texts, self._markers), None, texts)
            plain_texts = (
                texts if mark == "." else pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
            )
            numbers = _cast_finite(plain_texts) or self._parse_distinct(texts, mark, allows_booleans)
        if not self._numeric_markers:
            return numbers
        return numbers._replace(values=np.where(np.isin(numbers.values, self._numeric_markers), np.nan, numbers.values))

    def _parse_distinct(self, texts: pa.Array, mark: str, allows_booleans: bool) -> Numbers:
        encoded = texts.dictionary_encode()
        booleans = {text: (value, PLAIN) for text, value in BOOLEANS.items() if allows_booleans}
        parsed = [
            parse_number(text, mark, self._thousands) or booleans.get(text.lower())
            for text in encoded.dictionary.to_pylist()
        ]
        codes = encoded.indices.fill_null(len(parsed)).to_numpy()
        values = np.array([*(number[0] if number else np.nan for number in parsed), np.nan])[codes]
        units = frozenset(number[1] for number in parsed if number and number[0])
        return Numbers(values, np.isnan(values) & (codes < len(parsed)), units)


def is_numeric(cell_type: pa.DataType) -> bool:
    """Return whether cells of `cell_type` are numbers, which have no decimal mark."""
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return any(test(cell_type) for test in tests)


def _cast_finite(cells: pa.Array) -> Numbers | None:
    """Return the numbers of `cells` if Arrow reads all that are not null as finite numbers, which is fast."""
    with contextlib.suppress(pa.ArrowInvalid):
        cells[:PROBE_ROWS].cast(pa.float64(), safe=False)  # a failing cast costs an error message for every cell
        values = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if is_numeric(cells.type):
            return Numbers(np.where(is_infinite := np.isinf(values), np.nan, values), is_infinite)
        if np.count_nonzero(np.isfinite(values)) == len(cells) - cells.null_count:
            return Numbers(values, np.zeros(len(cells), bool))
    return None


@dataclasses.dataclass
class NumberProfile:
    """Which decimal marks read all of a column's cells so far, and what they find.

    Attributes:
        marks: The marks under which no cell is invalid.
        units: The unit symbols seen.
        missing_count: The missing cells.
        ambiguous_cell: The first cell whose value depends on the mark.
    """

    marks: list[str]
    units: frozenset[str] = frozenset()
    missing_count: int = 0
    ambiguous_cell: str | None = None

    def add(self, cells: pa.Array, parser: NumberParser, allows_booleans: bool) -> None:
        """Inspect the column's next `cells`."""
        marks = [
            mark for mark in self.marks if not parser.parse(cells[:PROBE_ROWS], mark, allows_booleans).is_invalid.any()
        ]
        readings = {mark: parser.parse(cells, mark, allows_booleans) for mark in marks}
        self.marks = [mark for mark, numbers in readings.items() if not numbers.is_invalid.any()]
        if not self.marks:
            return
        numbers, other_numbers = readings[self.marks[0]], readings[self.marks[-1]]
        self.units |= numbers.units
        self.missing_count += int(np.isnan(numbers.values).sum())
        if len(self.marks) > 1 and self.ambiguous_cell is None:
            indices = np.flatnonzero(np.abs(numbers.values - other_numbers.values) > 0)
            self.ambiguous_cell = str(cells[indices[0]].as_py()) if len(indices) else None


def choose_decimal_mark(
    profile: NumberProfile, shown_marks: set[str], separator: str | None, options: ReadOptions
) -> str | None:
    """Return the mark that reads a column, or None if that is ambiguous.

    A cell such as 1.250 follows the mark that the file's other columns show, or that the model's file had. Without
    either it is a decimal, unless semicolons or the model's file suggest a country that groups digits by points.
    """
    if len(profile.marks) == 1 or profile.ambiguous_cell is None:
        return profile.marks[0]
    fitted_separator, fitted_mark = options.fitted_format
    marks = shown_marks or ({fitted_mark} if fitted_mark and fitted_separator == separator else set())
    if marks:
        return next(iter(marks)) if len(marks) == 1 else None
    return "." if "." in profile.ambiguous_cell and separator != ";" and fitted_mark != "," else None
