"""The zip archive that holds a saved model."""

import contextlib
import json
import os
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from jaxfront.data.errors import InputError, Parameter
from jaxfront.runtime.atomic import FilePath, write_atomically
from jaxfront.runtime.limits import require_memory
from jaxfront.storage.codec import Decoder, encode_value
from jaxfront.storage.schema import VERSION, prepare_for_sharing

FORMAT = "jaxfront"


def save(
    fitted: Any,
    path: FilePath | IO[bytes],
    *,
    columns: dict[str, Any] | None = None,
    include_moments: bool = False,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Write a fitted model. A file is replaced whole or not at all.

    Args:
        fitted: A frontier, point, repair or `ParityTransformer`; a `FrontierRegressor` or `FrontierClassifier` that
            has no `estimator`; or a sweep, study, plan or budget curve.
        path: A path, or a binary file object.
        columns: Tells `jaxfront predict` which columns of a file the model reads.
        include_moments: Whether a frontier keeps each group's second moments. **Rows can be recovered from those.**
            They are needed for weights off the grid with three or more groups, and for `at_gap` past the path's ends.
        metadata: Anything that JSON can hold, by name, such as the version of the model whose scores a repair was
            fitted to. `read_metadata` returns it, and `load` can require it.

    Raises:
        ValueError: If a group has under 5 rows, or JSON cannot hold `metadata`.
        TypeError: If `fitted`, or one of its labels, is of a type that the format cannot hold.

    Example:
        >>> import io, jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> jf.save(jf.fit_frontier(X, y, sensitive_features=group), file := io.BytesIO())
        >>> jf.load(file).groups
        (0, 1)
    """
    arrays: list[Any] = []
    model = encode_value(prepare_for_sharing(fitted, include_moments), arrays)
    header = {"format": FORMAT, "version": VERSION, "metadata": _validate_metadata(metadata, "metadata")}
    manifest = json.dumps(header | {"columns": columns or {}, "model": model}, allow_nan=False)
    destination: Any = (
        write_atomically(path) if isinstance(path, str | os.PathLike) else contextlib.nullcontext(_require_binary(path))
    )
    with destination as target, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("manifest.json"), manifest, zipfile.ZIP_DEFLATED)
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def _validate_metadata(metadata: Any, name: str) -> dict[str, Any]:
    """Return `metadata` as it would be read back from JSON, in which a tuple or an array is a list."""

    def convert_value(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        raise TypeError(f"{value!r:.60} is a {type(value).__name__}")

    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping) or not all(isinstance(key, str) for key in metadata):
        raise InputError(Parameter(name), f" must be a mapping with text keys; got {metadata!r:.60}.")
    try:
        return json.loads(json.dumps(dict(metadata), allow_nan=False, default=convert_value))
    except (TypeError, ValueError) as error:
        raise InputError(Parameter(name), f" must hold only JSON values: {error}. Convert it to text.") from None


def _require_binary(file: Any) -> Any:
    if hasattr(file, "encoding") or not (hasattr(file, "read") or hasattr(file, "write")):
        raise TypeError(f"path must be a path or a file opened in binary mode; got {file!r:.80}.")
    return file


def load(path: FilePath | IO[bytes], *, expected_metadata: Mapping[str, Any] | None = None) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one. Loading runs no code from the file.

    Args:
        path: A path, or a seekable binary file object.
        expected_metadata: Entries that the `metadata` given to `save` must have, with equal values.

    Returns:
        The model, of the type that was saved.

    Raises:
        ValueError: If the file is damaged, is no model, has a later format version, or lacks `expected_metadata`.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> jf.save(jf.fit_frontier(X, y, sensitive_features=group).recommended, "model.jaxfront")
        >>> jf.load("model.jaxfront").predict(X[:2]).round(2)
        array([2.97, 2.23])
    """
    return _read_archive(path, Decoder.decode_root, expected_metadata)[0]


def load_for_scoring(path: FilePath | IO[bytes], *, expected_metadata: Mapping[str, Any] | None = None) -> Any:
    """Read the part of a saved model that scores rows. Neither this nor scoring imports JAX or scikit-learn.

    Args:
        path: As in `load`.
        expected_metadata: As in `load`.

    Returns:
        What `load` returns, except for a scikit-learn estimator: the `repair_` of a `ParityTransformer`, or the
        `point_` of a frontier estimator.

    Raises:
        ValueError: As in `load`.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> jf.save(jf.FrontierRegressor().fit(X, y, sensitive_features=group), "model.jaxfront")
        >>> jf.load_for_scoring("model.jaxfront").predict(X[:2]).round(2)
        array([2.97, 2.23])
    """
    return _read_archive(path, Decoder.decode_predictor, expected_metadata)[0]


def read_metadata(path: FilePath | IO[bytes]) -> dict[str, Any]:
    """Read the `metadata` that was given to `save`, without loading the model.

    Args:
        path: As in `load`.

    Returns:
        The metadata. It is empty if the file has none.

    Raises:
        ValueError: If the file is damaged, is no model, or has a later format version.

    Example:
        >>> import jaxfront as jf
        >>> X, y, group = jf.load_example()
        >>> jf.save(jf.fit_frontier(X, y, sensitive_features=group), "model.jaxfront", metadata={"version": 7})
        >>> jf.read_metadata("model.jaxfront")
        {'version': 7}
    """
    return _read_archive(path, lambda *_: None)[1]["metadata"]


def load_with_columns(path: FilePath | IO[bytes]) -> tuple[Any, dict[str, Any]]:
    """Return the model, and the `columns` that it was saved with."""
    model, header = _read_archive(path, Decoder.decode_root)
    return model, header["columns"]


def _read_archive(
    path: FilePath | IO[bytes], decode: Callable[[Decoder, Any], Any], expected_metadata: Any = None
) -> tuple[Any, dict[str, Any]]:
    """Return `decode` of the model's node, and the manifest's "columns" and "metadata"."""
    expected_metadata = _validate_metadata(expected_metadata, "expected_metadata")
    is_path = isinstance(path, str | os.PathLike)
    with open(path, "rb") if is_path else contextlib.nullcontext(_require_binary(path)) as file:  # type: ignore[arg-type]
        try:
            archive = zipfile.ZipFile(file)
            _require_bounded_size(archive)
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format"] != FORMAT or not isinstance(version := manifest["version"], int) or version < 1:
                raise ValueError("another format")
            if version <= VERSION:
                model = decode(Decoder(archive, version), manifest["model"])
                header = {"columns": dict(manifest["columns"]), "metadata": dict(manifest.get("metadata", {}))}
        except Exception as error:  # damage can fail anywhere, from the zip's checksums to a constructor
            raise ValueError(
                f"{path} is damaged, or is no jaxfront model ({type(error).__name__}: {error})."
            ) from error
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this jaxfront reads up to {VERSION}. Upgrade jaxfront."
        )
    for key, expected in expected_metadata.items():
        if key not in header["metadata"] or header["metadata"][key] != expected:
            actual = f"{key}={header['metadata'][key]!r}" if key in header["metadata"] else f"no {key}"
            raise InputError(Parameter("expected_metadata"), f" requires {key}={expected!r}, but {path} has {actual}.")
    return model, header


def _require_bounded_size(archive: zipfile.ZipFile) -> None:
    """Deflate expands at most a thousandfold. Other methods have no such limit."""
    entries = archive.infolist()
    if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
        raise ValueError("unknown compression")
    require_memory(2 * sum(entry.file_size for entry in entries) / 8, "The archive", "")
