"""The validated and encoded rows of a fit. `passes.py` computes sums over them."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from jaxfront.data.array_types import Floats, Integers, Mask
from jaxfront.data.blocks import BlockReader
from jaxfront.data.chunks import Chunk, ChunkSource, Inputs, open_chunks
from jaxfront.data.encoding import MODEL_INPUTS, Encoding
from jaxfront.data.encoding_builder import EncodingBuilder
from jaxfront.data.grouped import GroupedValues, mask_sample_weight, raise_no_rows
from jaxfront.data.host_loss import to_host_loss
from jaxfront.data.labels import count_labels, validate_groups
from jaxfront.data.limits import MAX_GROUPS, MIN_SHARED_ROWS
from jaxfront.data.precision import choose_sample_rows, choose_shift, estimate_precision, estimate_spreads
from jaxfront.data.response import Response, find_classes
from jaxfront.data.scalars import validate_integer
from jaxfront.formulas.losses import LOG_LOSS, Loss


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Rows (1, x, y) in K groups, with sample weights and clusters. It can be read any number of times.

    Attributes:
        chunks: The rows: one chunk if they are in memory.
        encoding: How the columns of X become d features.
        groups: The K labels, sorted.
        sizes: (K,) the number of rows with a positive sample weight.
        group_totals: (K,) the sums of the scaled sample weights.
        max_weight: The divisor that scales the sample weights.
        is_clustered: Whether the rows have clusters.
        shift: (d + 2,) a typical row (0, x, y). Subtracting it keeps raw units, such as years, from cancelling.
        precision: (d + 2,) the relative rounding error of each column.
        spreads: (d + 2,) a robust distance of each column's values from `shift`.
    """

    chunks: list[Chunk] | ChunkSource
    encoding: Encoding
    groups: tuple[Any, ...]
    sizes: Integers
    group_totals: Floats
    max_weight: float
    is_clustered: bool
    shift: Floats
    precision: Floats
    spreads: Floats

    @classmethod
    def from_inputs(
        cls, inputs: Inputs, fit_intercept: bool = True, min_frequency: int = MIN_SHARED_ROWS, loss: Loss | None = None
    ) -> Self:
        """Validate training rows, and derive their groups and encoding.

        The targets must suit `loss`, if it is given. For squared error, any offset is subtracted from the targets.
        """
        classes = find_classes(chunk.y for chunk in inputs.iterate_chunks()) if loss == LOG_LOSS else None
        chunks, builder = (
            open_chunks(inputs, Response(loss and to_host_loss(loss), classes), keep_on_device=True),
            EncodingBuilder(),
        )
        min_frequency = validate_integer(min_frequency, "min_frequency", 1)
        counts = _count_groups(chunks, builder)
        if loss == LOG_LOSS:
            counts.first_chunk.require_probabilities()
        groups = validate_groups(counts.sizes)
        encoding = builder.build(bool(fit_intercept), counts.first_chunk.group_labels.columns, min_frequency)
        required_inputs = tuple(name for name in MODEL_INPUTS if name in counts.first_chunk.input_names)
        encoding = dataclasses.replace(encoding, required_inputs=required_inputs, classes=classes)
        dataset = cls._from_counts(chunks, encoding, groups, counts)

        sample = dataset._open_reader(counts.first_chunk).read_rows(choose_sample_rows(counts.first_chunk))
        shift = choose_shift(sample) if fit_intercept else dataset.shift
        precision = estimate_precision(sample, counts.first_chunk.table, encoding)
        return dataclasses.replace(dataset, shift=shift, precision=precision, spreads=estimate_spreads(sample, shift))

    @classmethod
    def from_test_inputs(
        cls, inputs: Inputs, encoding: Encoding, groups: tuple[Any, ...], loss: Loss | None = None
    ) -> Self:
        """Validate test rows against the `encoding`, `groups` and `loss` of a fit. They are not shifted."""
        chunks = open_chunks(inputs, Response(loss, encoding.classes), encoding.columns, encoding.group_columns)
        counts = _count_groups(chunks)
        encoding.require_inputs(counts.first_chunk.input_names)
        return cls._from_counts(chunks, encoding, groups, counts)

    @classmethod
    def _from_counts(
        cls, chunks: list[Chunk] | ChunkSource, encoding: Encoding, groups: tuple[Any, ...], counts: "_GroupCounts"
    ) -> Self:
        zeros = np.zeros(encoding.feature_count + 2)
        is_clustered = counts.first_chunk.clusters is not None
        sizes, totals = counts.select(groups)
        return cls(
            chunks, encoding, groups, sizes, totals, counts.max_weight, is_clustered, zeros, zeros, zeros + np.inf
        )

    @property
    def has_intercept(self) -> bool:
        """Whether models of these rows have an intercept."""
        return self.encoding.baseline

    @property
    def column_count(self) -> int:
        """d + 2, the number of columns of a block."""
        return len(self.shift)

    @property
    def pooled_weights(self) -> Floats:
        """(K,) each group's share of the sample weight. A fit at these group weights ignores the groups."""
        return self.group_totals / self.group_totals.sum()

    @property
    def only_chunk(self) -> Chunk:
        """All the rows, on the host. The entry point must have refused a chunk source."""
        assert isinstance(self.chunks, list)
        return self.chunks[0].fetch_to_host()

    @property
    def is_on_device(self) -> bool:
        """Whether the rows are one chunk whose features are on an accelerator, where `device_passes.py` reads them."""
        return isinstance(self.chunks, list) and self.chunks[0].table.is_on_device

    @property
    def incumbent(self) -> Floats | None:
        """(n,) the predictions of the model in use, if they were given. A chunk source cannot have them."""
        return self.chunks[0].incumbent if isinstance(self.chunks, list) else None

    def encode_target(self, chunk: Chunk) -> GroupedValues:
        """Return the targets of one of `chunks`, with group indices and scaled sample weights."""
        return GroupedValues.encode(chunk.target, chunk.group_labels, chunk.sample_weight, self.groups, self.max_weight)

    def open_readers(self) -> Iterator[BlockReader]:
        """Yield a reader for each chunk. Features that are on an accelerator are copied to the host."""
        first_row = 0
        for chunk in self.chunks:
            yield self._open_reader(chunk.fetch_to_host(), first_row)
            first_row += chunk.table.row_count

    def _open_reader(self, chunk: Chunk, first_row: int = 0) -> BlockReader:
        return BlockReader(chunk, self.encode_target(chunk), self.encoding, self.shift, self.group_totals, first_row)

    def subset(self, row_mask: Mask) -> Self:
        """Return the in-memory rows in `row_mask`, with the groups, encoding and row indices of all rows."""
        chunk = self.only_chunk._replace(sample_weight=mask_sample_weight(self.only_chunk.sample_weight, row_mask))
        counts = _count_groups([chunk])
        sizes, totals = counts.select(self.groups)
        return dataclasses.replace(self, chunks=[chunk], sizes=sizes, group_totals=totals, max_weight=counts.max_weight)


class _GroupCounts(NamedTuple):
    """By label, each group's row count and its total sample weight divided by `max_weight`."""

    first_chunk: Chunk
    """The first chunk that has a row with a positive sample weight."""
    sizes: Counter[Any]
    totals: Counter[Any]
    max_weight: float

    def select(self, groups: tuple[Any, ...]) -> tuple[Integers, Floats]:
        sizes = np.array([self.sizes[group] for group in groups])
        return sizes, np.array([self.totals[group] for group in groups], float)


def _count_groups(chunks: Iterable[Chunk], builder: EncodingBuilder | None = None) -> _GroupCounts:
    """Make the first pass over `chunks`, and add each table to `builder`."""
    sizes: Counter[Any] = Counter()
    totals: Any = Counter()
    first_chunk, max_weight, row_count = None, 0.0, 0
    for chunk in chunks:
        row_mask = chunk.row_mask
        row_count += chunk.table.row_count
        if builder:
            builder.add(chunk.table, row_mask)
        if not (chunk_sizes := count_labels(chunk.group_labels, row_mask)):
            continue
        first_chunk = first_chunk or chunk
        sizes.update(chunk_sizes)
        if len(sizes) > MAX_GROUPS:
            break
        if chunk.sample_weight is None:
            totals, max_weight = sizes, 1.0
        else:  # the totals follow the running maximum, so that no sum overflows
            previous_max, max_weight = max_weight, max(max_weight, chunk.sample_weight.max())
            totals = Counter({label: total * (previous_max / max_weight) for label, total in totals.items()})
            totals.update(count_labels(chunk.group_labels, sample_weight=chunk.sample_weight / max_weight))
    if first_chunk is None:
        raise_no_rows("X", row_count)
    return _GroupCounts(first_chunk, sizes, totals, max_weight)
