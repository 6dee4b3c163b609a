"""Saving and loading fitted models. docs/saving.md describes the format."""

from jaxfront.storage.archive import VERSION, load, load_for_scoring, load_with_columns, read_metadata, save

__all__ = ["VERSION", "load", "load_for_scoring", "load_with_columns", "read_metadata", "save"]
