"""The documented limits on input size."""

from typing import Any

# Past these sizes a fit takes minutes or gigabytes, and the cause is usually an id column or a continuous group.
MAX_FEATURES = 5_000
MAX_GROUPS = 1_000
MAX_GRID = 100_000
MIN_SHARED_ROWS = 5
"""A statistic of fewer rows can identify one of them, so no smaller group is saved, nor by default a category."""


def require_shareable_groups(groups: tuple[Any, ...], row_counts: Any) -> None:
    """Raise `ValueError` if a group has too few rows for its statistics to go into a saved model or a report."""
    group, row_count = min(zip(groups, row_counts, strict=True), key=lambda pair: pair[1])
    if row_count < MIN_SHARED_ROWS:
        raise ValueError(
            f"Group {group!r} has {row_count} rows. Saving or reporting requires "
            f"{MIN_SHARED_ROWS} in each group, since its statistics would reveal those rows. Drop or merge the group."
        )
