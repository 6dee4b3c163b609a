"""The description of one stored class."""

import pkgutil
from typing import Any, NamedTuple


class Record(NamedTuple):
    """Where a record's class is defined, its stored fields and, for an estimator, its fitted attributes."""

    location: str
    fields: str
    state: str = ""

    def load_class(self) -> Any:
        """Import the class. Only the records that a file holds are imported, so a `Point` loads without JAX."""
        return pkgutil.resolve_name(f"jaxfront.{self.location}")
