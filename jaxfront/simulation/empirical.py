"""Populations given by rows, or by functions that draw rows."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxfront.core.glm.objective import WeightedRows
from jaxfront.core.glm.scoring import PopulationRows
from jaxfront.core.sampling.samplers import FunctionSampler, RowSampler
from jaxfront.data.array_types import Floats, Integers
from jaxfront.data.blocks import Block
from jaxfront.data.chunks import Inputs
from jaxfront.data.dataset import Dataset
from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.limits import MIN_SHARED_ROWS
from jaxfront.data.loss_option import resolve_loss
from jaxfront.data.passes import reduce_by_group, sum_batches
from jaxfront.data.scalars import validate_integer
from jaxfront.formulas.losses import SQUARED_ERROR, Loss
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.pencil import compute_whitening
from jaxfront.formulas.theory import FourthMoments, make_row_fourth_moments
from jaxfront.models.least_squares.basis import Basis
from jaxfront.models.least_squares.local_basis import measure_conditioning
from jaxfront.models.least_squares.summary import summarize_dataset
from jaxfront.runtime.jax_scope import use_float64_scope
from jaxfront.runtime.limits import require_memory
from jaxfront.simulation.clusters import ClusterFrame, count_padded_rows
from jaxfront.simulation.populations import Population, compute_checksums, infer_groups
from jaxfront.simulation.tracing import trace_sampler

MAX_Z_SCORE = 8
"""Far beyond chance for any number of moments, with a margin for heavy tails, whose standard errors run low."""


class EmpiricalPopulation(Population):
    """The rows as a population: each group's sample is drawn from its rows with replacement, by sample weight.

    If a group's sample misses a rare category, the other groups' samples determine its coefficient. If all miss it,
    the coefficient is 0. Results count such draws.

    Args:
        X: (n, d) features as an array or dataframe, or a source of chunks as in `fit_frontier`.
        y: (n,) targets. None if `X` is a source of chunks.
        sensitive_features: (n,) each row's group. Several columns mean their intersections.
        sample_weight: (n,) non-negative weights, to which a row's probability of being drawn is proportional.
        clusters: (n,) each row's cluster, such as its school or household. Samples then consist of clusters, which
            may hold several groups, and `sweep` and `excess_risk` need `n_clusters`. A cluster is drawn in proportion
            to its rows' mean sample weight.
        shares: (K,) the groups' relative sizes in the real population, if the rows are a stratified sample. They
            set the proportional split in `allocate`, and change no draw. By default, the shares of the sample weight.
        loss: What models minimise and are scored by, as in `fit_frontier`. A sample with no finite optimum gets the
            finite model that `fit_frontier` would give it, and results count such draws.
        offset: (n,) the known part of each row's linear predictor.
        exposure: (n,) for a loss with a log link, what each row's mean is proportional to.
        fit_intercept: Whether fitted models have an intercept.
        min_frequency: Categories with fewer rows are merged, as in `fit_frontier`.

    Raises:
        ValueError: If the rows are invalid or exceed the memory, or the groups' scales are too far apart for float64.

    Example:
        >>> import jaxfront as jf
        >>> X, y, groups = jf.load_example()
        >>> jf.EmpiricalPopulation(X[["coins", "xage"]], y, sensitive_features=groups).feature_names
        ('coins', 'xage')
    """

    is_pilot = True

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        sensitive_features: Any = None,
        sample_weight: Any = None,
        clusters: Any = None,
        shares: Any = None,
        loss: str | Loss = "squared_error",
        offset: Any = None,
        exposure: Any = None,
        fit_intercept: bool = True,
        min_frequency: int = MIN_SHARED_ROWS,
    ) -> None:
        inputs = Inputs(X, y, sensitive_features, sample_weight, clusters, offset=offset, exposure=exposure)
        self.loss = resolve_loss(loss)
        dataset = Dataset.from_inputs(inputs, fit_intercept, min_frequency, self.loss)
        float_count = 6 * int(dataset.sizes.sum()) * dataset.column_count
        require_memory(float_count, "A population of these rows", "Use a sample of them.")
        # Against a residual target, a coefficient left at 0 would equal the population's.
        summary = summarize_dataset(dataset, residual_target=False)
        conditioning = measure_conditioning(summary)
        self.groups = dataset.groups
        self.sizes = dataset.sizes
        self.feature_names = dataset.encoding.feature_names
        self.categories = {
            str(column): labels
            for column, labels in zip(dataset.encoding.column_names, dataset.encoding.categories, strict=True)
            if labels is not None
        }
        self.shares = summary.shares
        # Equal counts come from a stratified design, and say nothing of the population.
        self.has_known_shares = bool(np.ptp(summary.shares))
        if shares is not None:
            self._set_shares(shares)
        self.basis = summary.basis
        self.working_moments = summary.moments
        self.min_share = float(conditioning.min_shares.min())
        self.factors = None
        if summary.factors is not None:
            self.factors = summary.factors @ summary.basis.transform
            self._require_resolvable(conditioning.ranks)
        group_blocks, codes = _read_group_blocks(dataset)
        if self.loss != SQUARED_ERROR:
            self.basis = _keep_raw_target(self.basis)
        self.sampler, self.raw_sampler, self.weighted_rows = _build_row_samplers(dataset, group_blocks, self.basis)
        if self.loss != SQUARED_ERROR:
            self._set_glm_rows([block.offset for blocks in group_blocks for block in blocks])
        if codes is not None:
            row_weights = np.concatenate([block.row_weights for blocks in group_blocks for block in blocks])
            self.clusters = ClusterFrame(self.sampler.rows[: len(codes)], row_weights, codes, self.sizes)

    @property
    def fourth_moments(self) -> FourthMoments:
        return make_row_fourth_moments(self.weighted_rows)

    def compute_fingerprint(self) -> Floats:
        fingerprint = super().compute_fingerprint()
        if self.glm_rows is None:
            return fingerprint
        return np.hstack([fingerprint, compute_checksums(self.glm_rows.rows.offset[:, None])])

    def _set_glm_rows(self, block_offsets: list[Any]) -> None:
        """Set the attributes that a loss other than squared error changes, from the rows that `sampler` draws."""
        sampler: Any = self.sampler
        row_count = sampler.edges[-1]
        pad_width = (0, len(sampler.rows) - row_count)
        offset = np.zeros(len(sampler.rows))
        if block_offsets[0] is not None:
            offset[:row_count] = np.concatenate(block_offsets)
            self.offset_sampler = dataclasses.replace(sampler, rows=offset[:, None])
        y = np.pad(sampler.rows[:row_count, -1], pad_width, mode="edge")  # 0 may be outside the loss's range
        groups = np.pad(np.repeat(np.arange(len(self.groups), dtype=np.int32), self.sizes), pad_width)
        shares = np.pad(np.concatenate([probabilities for _, probabilities in self.weighted_rows]), pad_width)
        rows = WeightedRows(np.ascontiguousarray(sampler.rows[:, :-1]), y, offset, groups, shares)
        self.glm_rows = PopulationRows.from_rows(rows, row_count, len(self.groups), self.loss)
        joint = np.array([rows.T * probabilities @ rows for rows, probabilities in self.weighted_rows])
        self.working_moments = Moments.from_joint(joint, self.working_moments.count)
        self.factors = None

    def _get_defining_rows(self) -> Floats:
        rows = np.vstack([rows * np.sqrt(probabilities)[:, None] for rows, probabilities in self.weighted_rows])
        # The factor makes the fingerprint depend on which rows share a cluster.
        return rows if self.clusters is None else rows * np.cos(self.clusters.codes)[:, None]


def _keep_raw_target(basis: Basis) -> Basis:
    """Return `basis` with the user's y as its working target. Only squared error allows a shifted one."""
    shift, transform, inverse = basis.shift.copy(), basis.transform.copy(), basis.inverse.copy()
    shift[-1] = transform[:-1, -1] = inverse[:-1, -1] = 0
    return Basis(basis.intercept, shift, transform, inverse)


def _read_group_blocks(dataset: Dataset) -> tuple[list[list[Block]], Integers | None]:
    """Return each group's unshifted blocks and, in the same order, each row's cluster index if there are clusters."""
    dataset = dataclasses.replace(dataset, shift=np.zeros_like(dataset.shift))
    if not dataset.is_clustered:
        return reduce_by_group(dataset, lambda block: [block]), None
    group_blocks: list[list[Block]] = [[] for _ in dataset.groups]
    group_codes: list[list[Integers]] = [[] for _ in dataset.groups]
    cluster_count = 0
    for blocks in sum_batches(dataset, lambda blocks: ([blocks],), 0)[0]:
        for block in blocks:
            group_blocks[block.group].append(block)
            group_codes[block.group].append(cluster_count + block.clusters.codes)
        cluster_count += len(blocks[0].clusters.is_first_block)
    return group_blocks, np.concatenate([np.concatenate(codes) for codes in group_codes])


def _build_row_samplers(
    dataset: Dataset, group_blocks: list[list[Block]], basis: Basis
) -> tuple[RowSampler, RowSampler, list[tuple[Floats, Floats]]]:
    """Return samplers of the working and the raw rows, and views of each group's working rows with probabilities.

    The raw rows are stored, since mapping the working rows back would round an indicator's 0 and 1.
    """
    sample_weights = [np.concatenate([block.row_weights for block in blocks]) for blocks in group_blocks]
    raw_blocks = [block.rows for blocks in group_blocks for block in blocks]
    edges = np.append(0, np.cumsum(dataset.sizes))
    row_count = int(edges[-1])
    pad_width = (0, count_padded_rows(row_count) - row_count)
    rows, raw_rows = np.zeros((2, row_count + pad_width[1], basis.transform.shape[1]))
    np.concatenate([(block - basis.shift) @ basis.transform for block in raw_blocks], out=rows[:row_count])
    np.concatenate([block[:, not dataset.has_intercept :] for block in raw_blocks], out=raw_rows[:row_count])
    cumulative = None
    if any(map(np.ptp, sample_weights)):
        group_cumulatives = [
            group + np.cumsum(sample_weight) / sample_weight.sum() for group, sample_weight in enumerate(sample_weights)
        ]
        cumulative = np.pad(np.concatenate(group_cumulatives), pad_width, constant_values=len(sample_weights))
    weighted_rows = [
        (rows[edges[group] : edges[group + 1]], sample_weight / sample_weight.sum())
        for group, sample_weight in enumerate(sample_weights)
    ]
    return RowSampler(rows, edges, cumulative), RowSampler(raw_rows, edges, cumulative), weighted_rows


class SampledPopulation(EmpiricalPopulation):
    """A population given by JAX functions that draw rows.

    True risks need the population's moments. If they are given, every replicate calls the samplers. Otherwise the
    reference rows stand for the population, so that draws and true risks agree with each other exactly.

    Args:
        samplers: For each group, `sampler(key, n)`, which returns x (n, d) and y (n,). A sequence, or a mapping by
            label.
        moments: The exact uncentred moments, with a first column of ones if there is an intercept. They are checked
            against the reference rows. They determine the risks only for squared error.
        loss: As in `EmpiricalPopulation`. With any but squared error, every fit is scored on all the reference rows.
        fit_intercept: Whether fitted models have an intercept.
        reference_rows: The number of rows drawn once from each sampler.
        seed: Fixes the reference rows.

    Raises:
        ValueError: If a sampler returns other shapes, or `moments` do not match the reference rows.

    Example:
        >>> import jax
        >>> import jaxfront as jf
        >>> def draw_rows(key, n):
        ...     x, noise = jax.random.normal(key, (2, n))
        ...     return x[:, None], 2 * x + noise
        >>> jf.SampledPopulation({"a": draw_rows, "b": draw_rows}, reference_rows=1000).groups
        ('a', 'b')
    """

    is_pilot = False

    def __init__(
        self,
        samplers: Sequence[Callable[..., Any]] | Mapping[Any, Callable[..., Any]],
        *,
        moments: Moments | None = None,
        loss: str | Loss = "squared_error",
        fit_intercept: bool = True,
        reference_rows: int = 2**17,
        seed: int = 0,
    ) -> None:
        groups = infer_groups(samplers=samplers)
        loss = resolve_loss(loss)
        if moments is not None and loss != SQUARED_ERROR:
            raise InputError(Parameter("moments"), f" do not determine the {loss.risk_name}. Omit them.")
        row_count = validate_integer(reference_rows, "reference_rows", 2)
        functions = tuple(samplers[group] for group in groups)
        x, y = _draw_reference_rows(functions, row_count, validate_integer(seed, "seed", 0))
        codes = np.repeat(np.arange(len(groups)), row_count)
        super().__init__(x, y, sensitive_features=codes, loss=loss, fit_intercept=fit_intercept)
        self.groups = groups
        self.has_known_shares = True
        if moments is not None:
            self.working_moments = self._validate_moments(moments)
            self.factors = None
            traced_functions = tuple(map(trace_sampler, functions))
            shift = self.basis.shift
            self.sampler = FunctionSampler(shift, self.basis.transform, traced_functions)
            raw_columns = np.eye(len(shift))[:, not self.basis.intercept :]
            self.raw_sampler = FunctionSampler(np.zeros_like(shift), raw_columns, traced_functions)

    def _validate_moments(self, moments: Moments) -> Moments:
        """Return `moments` in the working basis. Raise `InputError` unless they match the reference rows."""
        basis = self.basis
        to_working = basis.transform - np.outer(np.arange(len(basis.shift)) == 0, basis.shift @ basis.transform)
        if not basis.intercept:
            to_working = to_working[1:]
        joint = Moments(*(np.asarray(field, np.float64) for field in moments)).joint
        if joint.shape != (len(self.groups), len(to_working), len(to_working)):
            raise InputError(
                Parameter("moments"),
                f" must be of {len(self.groups)} groups and {len(to_working) - 1} columns, with any intercept; its xx "
                f"has shape {np.shape(moments[0])}.",
            )
        working_moments = Moments.from_joint(to_working.T @ joint @ to_working, self.shares)
        for group, (rows, _), group_joint in zip(self.groups, self.weighted_rows, working_moments.joint, strict=True):
            z_score = _compute_max_z_score(rows, group_joint)
            if not z_score <= MAX_Z_SCORE:
                raise InputError(
                    Parameter("moments"),
                    f" of group {group!r} differ from those of {len(rows):,} draws from its sampler, by {z_score:.0f} "
                    "standard errors. They must be the uncentred moments of (x, y), with any intercept as the first "
                    "column.",
                )
        return working_moments


def _draw_reference_rows(functions: Sequence[Callable[..., Any]], row_count: int, seed: int) -> tuple[Floats, Floats]:
    """Return x (K row_count, d) and y (K row_count,), with the groups in order."""
    with use_float64_scope():
        keys = jax.random.split(jax.random.key(seed), len(functions))
        trials = [function(keys[0], 2) for function in functions]  # d is needed before the memory check
        if len({np.shape(x) for x, _ in trials}) > 1 or any(np.ndim(x) != 2 for x, _ in trials):
            raise _build_shape_error(trials, 2)
        float_count = 8 * len(functions) * row_count * (np.shape(trials[0][0])[1] + 2)
        require_memory(float_count, f"reference_rows={row_count:,}", "Use fewer.")
        samples = jax.device_get([function(key, row_count) for function, key in zip(functions, keys, strict=True)])
    if any(len(x) != row_count or np.shape(y) != (row_count,) for x, y in samples):
        raise _build_shape_error(samples, row_count)
    return np.concatenate([x for x, _ in samples]), np.concatenate([y for _, y in samples])


def _build_shape_error(samples: Sequence[tuple[Any, Any]], row_count: int) -> InputError:
    shapes = list(dict.fromkeys((np.shape(x), np.shape(y)) for x, y in samples))
    return InputError(
        Parameter("samplers"),
        f" must return x of one shape (n, d), and y of shape (n,); for n={row_count} the shapes are {shapes}.",
    )


def _compute_max_z_score(rows: Floats, expected: Floats) -> float:
    """Return the largest difference between the second moments of `rows` and `expected`, in standard errors."""
    if not np.isfinite(expected).all():
        return np.inf
    # After whitening, a wrong noise variance is as visible as a wrong covariance.
    whitening = compute_whitening(rows.T @ rows / len(rows) + np.diag(1e-6 * np.abs(np.diagonal(expected))))[0]
    rows = rows @ whitening
    expected = whitening.T @ expected @ whitening
    observed = rows.T @ rows / len(rows)
    gaussian_variances = np.abs(np.outer(np.diagonal(expected), np.diagonal(expected))) + expected**2
    variances = np.maximum((rows**2).T @ rows**2 / len(rows) - observed**2, gaussian_variances)
    return float(np.max(np.abs(observed - expected) / np.sqrt(variances / len(rows) + 1e-8)))
