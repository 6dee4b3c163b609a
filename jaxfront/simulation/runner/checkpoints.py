"""The state of a run on disk, from which a killed run resumes."""

import json
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from jaxfront.data.array_types import Floats
from jaxfront.data.errors import InputError, Parameter
from jaxfront.runtime.atomic import FilePath, require_writable, write_atomically
from jaxfront.simulation.runner.job import JobResult, RunIdentity

FORMAT = "jaxfront checkpoint 3"
"""Stored among the settings, so that a file of another format is refused as one with other settings."""
SUMS_PREFIX = "sums."
RECORDS_PREFIX = "records."


class Checkpoint:
    """An .npz file that belongs to one run.

    Args:
        path: The file.
        identity: What the file's run must share with this one.
        probe: A statistic of replicate 0. Comparing it detects a change in the code, which `identity` cannot.
        probe_tolerance: The relative tolerance of that comparison.
    """

    def __init__(self, path: FilePath, identity: RunIdentity, probe: Floats, probe_tolerance: float) -> None:
        self._path = Path(path)
        # The round trip turns tuples into lists, as they are when read back.
        self._identity = identity._replace(settings=json.loads(json.dumps({"format": FORMAT, **identity.settings})))
        self._probe = probe
        self._probe_tolerance = probe_tolerance
        self._next_write_time = 0.0

    def read(self, replicate_count: int) -> JobResult | None:
        """Return the saved result, or None if there is no file.

        Raises:
            InputError: If the file is damaged, is from another run, or holds more than `replicate_count` replicates.
            OSError: If the file cannot be written.
        """
        require_writable(self._path)
        if not self._path.exists():
            return None
        try:
            with np.load(self._path) as file:
                identity = RunIdentity(json.loads(str(file["settings"])), file.get("fingerprint", np.zeros(0)))
                probe = file["probe"]
                sums, records = (_read_arrays(file, prefix) for prefix in (SUMS_PREFIX, RECORDS_PREFIX))
                saved = JobResult(0, int(file["done"]), sums, records)
        except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
            raise self._build_error("is damaged, or is no checkpoint.") from None
        differences = self._identity.list_differences(identity)
        if not differences and not self._matches_probe(probe):
            differences = ["draws"]
        if differences:
            raise self._build_error(f"is from a sweep with other settings: {', '.join(differences)}.")
        if saved.stop > replicate_count:
            raise self._build_error(
                f"already holds {saved.stop:,} replicates, more than ", Parameter("replicates", replicate_count), "."
            )
        return saved

    def write_if_due(self, result: JobResult, is_final: bool) -> None:
        """Save `result` if it is final. Otherwise save at most once a second, and for at most 1% of the time."""
        start_time = time.monotonic()
        if not is_final and start_time < self._next_write_time:
            return
        arrays: dict[str, Any] = {
            "settings": json.dumps(self._identity.settings),
            "fingerprint": self._identity.fingerprint,
            "probe": self._probe,
            "done": result.stop,
            **{SUMS_PREFIX + name: array for name, array in result.sums.items()},
            **{RECORDS_PREFIX + name: array[:, : result.stop] for name, array in result.records.items()},
        }
        with write_atomically(self._path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, **arrays)
        self._next_write_time = start_time + max(1, 100 * (time.monotonic() - start_time))

    def _matches_probe(self, probe: Floats) -> bool:
        rtol = self._probe_tolerance
        atol = rtol * np.nanmedian(np.abs(probe))
        return probe.shape == self._probe.shape and np.allclose(probe, self._probe, rtol, atol, equal_nan=True)

    def _build_error(self, *problem: str | Parameter) -> InputError:
        remedy = " It was left as it is. Give another path, or delete it."
        return InputError(Parameter("checkpoint"), f" {self._path} ", *problem, remedy)


def _read_arrays(file: Any, prefix: str) -> dict[str, Floats]:
    return {key.removeprefix(prefix): file[key] for key in file.files if key.startswith(prefix)}
