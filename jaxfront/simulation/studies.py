"""Many sweeps in one call."""

import dataclasses
import itertools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxfront.data.errors import InputError, Parameter
from jaxfront.data.results import Result, format_values
from jaxfront.simulation.populations import Population, require_population
from jaxfront.simulation.sample_size import validate_sizes
from jaxfront.simulation.sweep_result import Sweep
from jaxfront.simulation.sweeps import sweep

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Study(Result):
    """The sweeps of `study`.

    Attributes:
        sweeps: Each `Sweep`, by (population's name, sizes).

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2))
        >>> list(jf.study({"a": population}, [20, (30, 60)], lambdas=3, replicates=100).sweeps)
        [('a', (20, 20)), ('a', (30, 60))]
    """

    sweeps: dict[tuple[Any, tuple[int, ...]], Sweep]

    def to_frame(self) -> "pd.DataFrame":
        """Return one row per sweep, estimator, grid point and group, with the group's `size` and the `total_size`."""
        import pandas as pd

        frames = []
        for (name, sizes), result in self.sweeps.items():
            frame = result.to_frame()
            keys = {"name": [name] * len(frame), "total_size": sum(sizes), "size": np.resize(sizes, len(frame))}
            frames.append(pd.DataFrame(keys).join(frame))
        return pd.concat(frames, ignore_index=True)

    def __repr__(self) -> str:
        names, sizes = (list(dict.fromkeys(values)) for values in zip(*self.sweeps, strict=True))
        return f"Study(populations {format_values(names)}, rows {format_values(sizes)})"


def study(
    populations: Any, sizes: Any, lambdas: Any = 50, *, checkpoint: str | os.PathLike[str] | None = None, **options: Any
) -> Study:
    """Sweep every population at every size. Populations of one kind and dimension share one compilation.

    With `row_estimators`, each entry of `sizes` needs its own.

    Args:
        populations: One population, a sequence, or a mapping by name.
        sizes: A sequence. Each entry is one size for all groups, or a size for each.
        lambdas: As in `sweep`.
        checkpoint: A directory, which gets one checkpoint file for each sweep.
        **options: Passed to `sweep`. All sweeps share the seed, which makes curves across them smooth.

    Returns:
        A `Study`, with one `Sweep` for each population and entry of `sizes`.

    Raises:
        TypeError: If an entry of `populations` is not a `Population`.
        ValueError: If `populations` or `sizes` is empty, `sizes` is not a sequence, or `sweep` raises it.

    Example:
        >>> import numpy as np
        >>> import jaxfront as jf
        >>> population = jf.GaussianPopulation([np.eye(2), np.eye(2)], np.eye(2))
        >>> table = jf.study(population, [20, 100], lambdas=3, replicates=100).to_frame()
        >>> table["total_size"].unique().tolist()
        [40, 200]
    """
    if not hasattr(populations, "keys"):
        populations = dict(enumerate([populations] if isinstance(populations, Population) else populations))
    if not populations:
        raise InputError(Parameter("populations"), " is empty. Give at least one population.")
    if hasattr(sizes, "keys") or not hasattr(sizes, "__len__") or not len(sizes):
        raise InputError(
            Parameter("sizes"), f" must be a sequence such as [30, 100] or [(30, 60), (100, 200)], not {sizes!r}."
        )
    populations_by_key = {}
    for (name, population), entry in itertools.product(populations.items(), sizes):
        require_population(population)
        populations_by_key[name, tuple(validate_sizes(entry, population.groups).tolist())] = population
    if checkpoint is not None:
        Path(checkpoint).mkdir(exist_ok=True)
    sweeps = {}
    for index, ((name, group_sizes), population) in enumerate(populations_by_key.items()):
        path = None if checkpoint is None else Path(checkpoint, f"{index}.npz")
        sweeps[name, group_sizes] = sweep(population, group_sizes, lambdas, checkpoint=path, **options)
    return Study(sweeps)
