"""Status codes, which replace exceptions because nothing can raise on a value under `jit`."""

import enum


class Status(enum.IntEnum):
    """How a computation ended. Results carry it as an integer array: `Status(int(result.status))`.

    Attributes:
        OK: The computation succeeded.
        NOT_FINITE: The input holds NaN, infinity or an invalid group index, or the computation overflowed.
        NOT_CONVERGED: The solver stopped before it met its tolerance.
        NO_PARITY: The fitted maps fail the parity test.
        EMPTY_GROUP: A group has no rows, so only the other groups are repaired.

    Example:
        >>> import jax.numpy as jnp
        >>> from jaxfront import core
        >>> moments = core.Moments(jnp.ones((2, 1, 1)), jnp.full((2, 1), jnp.nan), jnp.ones(2), jnp.ones(2))
        >>> status = core.Status(int(core.fairest(moments).status))
        >>> status.name
        'NOT_FINITE'
        >>> status.message
        'The input holds NaN, ...'
    """

    OK = 0
    NOT_FINITE = 1
    NOT_CONVERGED = 2
    NO_PARITY = 3
    EMPTY_GROUP = 4

    @property
    def message(self) -> str:
        """A description of the status, with a remedy if there is one."""
        return {
            Status.OK: "The computation succeeded.",
            Status.NOT_FINITE: "The input holds NaN, infinity or a group number of n_groups or more, or overflowed.",
            Status.NOT_CONVERGED: "The solver stopped short of its tolerance. Standardise and use float64.",
            Status.NO_PARITY: "The maps fail the parity test. Leave the level open, or use jaxfront.ParityTransformer.",
            Status.EMPTY_GROUP: "A group has no rows. The others are repaired, and its scores are left as they are.",
        }[self]
