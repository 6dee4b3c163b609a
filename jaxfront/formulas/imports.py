"""Access to a large library only if the program already uses it."""

import importlib
import sys
from typing import Any


def get_imported_module(name: str) -> Any:
    """Return the module `name`, or None if nothing has imported it. It waits for another thread's import to finish."""
    return importlib.import_module(name) if name in sys.modules else None
