"""Conversion between a model and a tree of JSON nodes with numbered arrays."""

import io
import math
import zipfile
from typing import Any

import numpy as np

from jaxfront.storage.schema import RECORDS, ROOTS, get_predictor, get_record_name, migrate_record


def encode_value(value: Any, arrays: list[Any]) -> Any:
    """Return the node for `value`, and append its arrays to `arrays`."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value
    if name := get_record_name(value):
        record = RECORDS[name]
        node = {
            "type": name,
            "fields": {field: encode_value(getattr(value, field), arrays) for field in record.fields.split()},
        }
        if record.state:
            node["state"] = {
                key: encode_value(vars(value)[key], arrays) for key in record.state.split() if key in vars(value)
            }
        return node
    if hasattr(value, "keys"):
        return {"pairs": [[encode_value(item, arrays) for item in pair] for pair in value.items()]}
    if isinstance(value, tuple | list):
        return {"tuple" if isinstance(value, tuple) else "list": [encode_value(item, arrays) for item in value]}
    if hasattr(value, "__array__"):
        if (array := np.asarray(value)).dtype == object:
            return {"objects": [encode_value(item, arrays) for item in array]}
        arrays.append(array)
        return {"array": len(arrays) - 1}
    raise TypeError(
        f"Cannot save the {type(value).__name__} {value!r}. Fit with labels that are text, numbers or booleans."
    )


class Decoder:
    """Builds the values of one archive. Each array can be used once, so memory is bounded by the archive's size."""

    def __init__(self, archive: zipfile.ZipFile, version: int) -> None:
        self._archive, self._version, self._unread = archive, version, set(archive.namelist())

    def decode_root(self, node: Any) -> Any:
        """Return the model at the root `node`."""
        if get_record_name(model := self.decode(node)) not in ROOTS:
            raise ValueError("its root is no model")
        return model

    def decode_predictor(self, node: Any) -> Any:
        """Return `decode_root(node)` or, for an estimator, its fitted predictor without importing its class."""
        match node:
            case {"type": name, "fields": fields, "state": state} if name in ROOTS:
                return get_predictor(self._decode_record(name, fields, state)[1])
        return self.decode_root(node)

    def decode(self, node: Any) -> Any:
        """Return the value of a node."""
        match node:
            case {"float": text}:
                return float(text)
            case {"array": index}:
                return self._read_array(f"{index}.npy")
            case {"tuple": items}:
                return tuple(map(self.decode, items))
            case {"list": items}:
                return list(map(self.decode, items))
            case {"objects": items}:
                return np.array(list(map(self.decode, items)), dtype=object)
            case {"pairs": pairs}:
                return {self.decode(key): self.decode(item) for key, item in pairs}
            case {"type": name, "fields": fields}:
                return self._build_record(name, fields, node.get("state", {}))
            case dict() | list():
                raise ValueError(f"unknown entry {str(node)[:40]}")
        return node

    def _read_array(self, filename: str) -> Any:
        if filename not in self._unread:
            raise ValueError(f"{filename} is missing, or is used twice")
        self._unread.remove(filename)
        # Reading all of it first makes the zip check its checksum.
        return np.load(io.BytesIO(self._archive.read(filename)), allow_pickle=False)

    def _decode_record(self, name: str, *nodes: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the fields and the state of a record, in the current format version."""
        record = RECORDS[name]
        fields, state = ({key: self.decode(item) for key, item in node.items()} for node in nodes)
        migrate_record(self._version, name, fields, state)
        expected_state = set(record.state.split())
        if set(fields) != set(record.fields.split()) or (set(state) ^ expected_state) - {"feature_names_in_"}:
            raise ValueError(f"a {name} has other fields than the format's")
        return fields, state

    def _build_record(self, name: str, *nodes: dict[str, Any]) -> Any:
        fields, state = self._decode_record(name, *nodes)
        value = RECORDS[name].load_class()(**fields)
        if state:
            vars(value).update(state)
        return value
