"""The data arguments of a fit, and their validation as one chunk of rows or as a source of chunks."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxfront.data.array_types import Floats, RowMask
from jaxfront.data.encoding import MODEL_INPUTS
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.grouped import get_row_mask
from jaxfront.data.labels import ColumnNames, Labels
from jaxfront.data.response import MIN_PROBABILITY, Response
from jaxfront.data.row_validator import RowValidator
from jaxfront.data.tables import Table
from jaxfront.formulas.losses import LOG_LOSS, SQUARED_ERROR

CHUNK_KEYS = ("X", "y", "sensitive_features", "sample_weight", "clusters", *MODEL_INPUTS)


class Inputs(NamedTuple):
    """The per-row arguments of an entry point, not yet validated."""

    X: Any = None
    y: Any = None
    sensitive_features: Any = None
    sample_weight: Any = None
    clusters: Any = None
    incumbent: Any = None
    offset: Any = None
    exposure: Any = None
    base_predictions: Any = None

    @property
    def is_chunk_source(self) -> bool:
        """Whether X supplies chunks: a function that returns them, or a list of mappings."""
        return callable(self.X) or (isinstance(self.X, list) and bool(self.X) and isinstance(self.X[0], Mapping))

    def iterate_chunks(self) -> Iterator["Inputs"]:
        """Yield the arguments of each chunk of a source, or else these arguments."""
        if not self.is_chunk_source:
            yield self
        elif other_names := self.list_names()[1:]:
            raise InputError("X is a source of chunks, so ", Parameter(other_names[0]), " belongs in each chunk.")
        else:
            yield from map(_parse_chunk, self.X() if callable(self.X) else self.X)

    def list_names(self) -> list[str]:
        """Return the names of the arguments that are not None."""
        return [name for name, value in zip(self._fields, self, strict=True) if value is not None]


class Chunk(NamedTuple):
    """Validated `Inputs`. The features are not copied or encoded, and the sample weights are not scaled."""

    table: Table
    target: Floats
    group_labels: Labels
    sample_weight: Floats | None
    clusters: Labels | None
    incumbent: Floats | None
    input_names: list[str]

    @classmethod
    def validate(
        cls,
        inputs: Inputs,
        columns: ColumnNames,
        group_columns: ColumnNames,
        response: Response,
        first_row: int = 0,
        keep_on_device: bool = False,
    ) -> "Chunk":
        """Validate `inputs`. Dataframes are matched by name to `columns` and `group_columns`, unless those are None."""
        validator = RowValidator(first_row)
        table = validator.validate_table(inputs.X, columns, keep_on_device and inputs.base_predictions is None)
        chunk = cls(
            response.extend_table(validator, table, inputs.offset, inputs.exposure, inputs.base_predictions),
            response.validate_target(validator, inputs.y),
            validator.validate_labels(inputs.sensitive_features, "sensitive_features", group_columns),
            validator.validate_sample_weight(inputs.sample_weight),
            None if inputs.clusters is None else validator.validate_labels(inputs.clusters, "clusters"),
            None
            if inputs.incumbent is None
            else response.validate_predictions(validator, inputs.incumbent, "incumbent"),
            inputs.list_names(),
        )
        return chunk._subtract_offset() if response.loss == SQUARED_ERROR else chunk

    def _subtract_offset(self) -> "Chunk":
        """Return this chunk with its offset moved into the target, which leaves every squared error as it is."""
        if (offset := self.table.offset) is None:
            return self
        incumbent = None if self.incumbent is None else self.incumbent - offset
        return self._replace(table=self.table._replace(offset=None), target=self.target - offset, incumbent=incumbent)

    @property
    def row_mask(self) -> RowMask:
        """The rows with a positive sample weight."""
        return get_row_mask(self.sample_weight)

    def require_probabilities(self) -> None:
        """Raise `InputError` if another model's predictions for the log loss are all 0 or 1.

        Those are predicted classes, against which any model would show a huge gain.
        """
        table, base_predictions = self.table, None
        if table.base_feature is not None:
            offset = 0 if table.offset is None else table.offset
            base_predictions = LOG_LOSS.apply_inverse_link(table.base_feature + offset)
        for name, values in (("base_predictions", base_predictions), ("incumbent", self.incumbent)):
            if values is not None and (np.minimum(values, 1 - values) < 2 * MIN_PROBABILITY).all():
                raise InputError(Parameter(name), " is 0 or 1 in every row. Pass probabilities, not predicted classes.")

    def fetch_to_host(self) -> "Chunk":
        """Return this chunk with its features on the host. Features on an accelerator are copied only once."""
        table = self.table
        return self._replace(table=table._replace(matrix=table.matrix.host_copy)) if table.is_on_device else self


class ChunkSource:
    """An iterable that calls a user's source again for each pass. A source can change, so each pass is validated."""

    def __init__(self, inputs: Inputs, columns: ColumnNames, group_columns: ColumnNames, response: Response) -> None:
        self._inputs = inputs
        self._response = response
        self._expected_columns = columns, group_columns
        self._row_count: int | None = None

    def __iter__(self) -> Iterator[Chunk]:
        expected_columns, expected_names, row_count = self._expected_columns, None, 0
        for inputs in self._inputs.iterate_chunks():
            expected_names = expected_names or inputs.list_names()
            if inputs.list_names() != expected_names:
                raise InputError(
                    f"Every chunk of X must have the same arguments; got {expected_names}, then {inputs.list_names()}."
                )
            chunk = Chunk.validate(inputs, *expected_columns, self._response, row_count)
            expected_columns = chunk.table.names, chunk.group_labels.columns
            row_count += chunk.table.row_count
            yield chunk
        if self._row_count not in (None, row_count):
            raise InputError(f"The source X gave {self._row_count:,} rows on one pass and {row_count:,} on another.")
        self._row_count = row_count


def _parse_chunk(item: Any) -> Inputs:
    if isinstance(item, tuple):
        return Inputs(**dict(zip(CHUNK_KEYS, item, strict=False)))
    keys = [key for key, value in item.items() if value is not None] if isinstance(item, Mapping) else None
    if keys is None or not set(keys) <= set(CHUNK_KEYS):
        raise InputError(
            f"Every chunk of X must be a tuple or a dict of {', '.join(CHUNK_KEYS)}; got {keys or type(item).__name__}."
        )
    return Inputs(**{key: item[key] for key in keys})


def open_chunks(
    inputs: Inputs,
    response: Response,
    columns: ColumnNames = None,
    group_columns: ColumnNames = None,
    keep_on_device: bool = False,
) -> list[Chunk] | ChunkSource:
    """Return the chunks of `inputs` as a reusable iterable. Rows that are in memory form one chunk.

    With `keep_on_device`, that chunk's features are not copied from an accelerator.
    """
    if isinstance(inputs.X, Iterator):
        raise InputError(
            "The rows are read more than once, so X cannot be an iterator. Pass the function that makes it."
        )
    if inputs.is_chunk_source:
        return ChunkSource(inputs, columns, group_columns, response)
    return [Chunk.validate(inputs, columns, group_columns, response, keep_on_device=keep_on_device)]
