"""The current format version: the records of every kind of result, and what may be saved of them."""

from typing import Any

from jaxfront.storage.kinds import frontier_estimators, frontiers, repairs, simulations

VERSION = 3
KINDS = (frontiers, frontier_estimators, repairs, simulations)
RECORDS = {name: record for kind in KINDS for name, record in kind.RECORDS.items()}
ROOTS = {name: prepare for kind in KINDS for name, prepare in kind.ROOTS.items()}

_NAMES = {f"jaxfront.{record.location}": name for name, record in RECORDS.items()}


def get_record_name(value: object) -> str | None:
    """Return the name under which `value` is stored, or None if its class has no record."""
    return _NAMES.get(f"{type(value).__module__}:{type(value).__qualname__}")


def migrate_record(version: int, name: str, fields: dict[str, Any], state: dict[str, Any]) -> None:
    """Rewrite in place the `fields` and `state` of a record of type `name`, from `version` to `VERSION`."""
    kind = next(kind for kind in KINDS if name in kind.RECORDS)
    for step in range(version, VERSION):
        kind.migrate(step, name, fields, state)


def get_predictor(state: dict[str, Any]) -> Any:
    """Return the repair, or the selected point, among the fitted attributes `state` of an estimator."""
    return state["_repair"] if "_repair" in state else state["_selection"][1]


def prepare_for_sharing(fitted: Any, include_moments: bool) -> Any:
    """Return `fitted` without what would reveal its rows. Raise if that cannot be done, or if it has no record."""
    if (name := get_record_name(fitted)) in ROOTS:
        return ROOTS[name](fitted, include_moments)
    if type(fitted).__name__ in ("ParityRegressor", "ParityClassifier"):
        raise TypeError(
            f"A {type(fitted).__name__} holds another library's estimator, which this format cannot. "
            "Use pickle or skops for all of it, or save its repair_ alone."
        )
    raise TypeError(
        f"Cannot save a {type(fitted).__name__}. These can be saved: {', '.join(ROOTS)}. Other results have to_frame()."
    )
