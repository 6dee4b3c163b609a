"""Options of the file reader."""

import dataclasses
from typing import Any, Self

DEFAULT_MISSING_MARKERS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """The validated values of `ReadFlags`, and what a saved model remembers of the file that it was fitted to.

    Attributes:
        decimal_mark: "." or ",", or None to take it from the cells.
        missing: Markers of missing values, besides the default ones.
        not_missing: Default markers that are values.
        case: "keep" or "merge" for labels that differ only in case, or None to merge only what is clearly one label.
        fitted_format: The separator and the decimal mark of the model's file.
    """

    sep: str | None = None
    skip: int | None = None
    no_header: bool = False
    encoding: str | None = None
    sheet: str | None = None
    decimal_mark: str | None = None
    thousands: str | None = None
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    case: str | None = None
    fitted_format: tuple[str | None, str | None] = (None, None)

    @property
    def markers(self) -> list[str]:
        """The cell texts that are missing values. An empty cell always is."""
        return [
            marker
            for marker in (*DEFAULT_MISSING_MARKERS, *self.missing)
            if not marker or marker not in self.not_missing
        ]

    def with_saved(self, saved_names: dict[str, Any]) -> Self:
        """Return these options with the `ColumnReader.describe_format()` among a model's `saved_names`, if any."""
        saved = saved_names.get("format") or {}
        return dataclasses.replace(
            self,
            missing=(*self.missing, *saved.get("missing", ())),
            not_missing=(*self.not_missing, *(set(saved.get("not_missing", ())) - set(self.missing))),
            fitted_format=(saved.get("separator"), saved.get("decimal_mark")),
        )
