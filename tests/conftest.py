import os

import jax
import numpy as np
import pytest
from hypothesis import settings

os.environ["MPLBACKEND"] = "agg"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    """Subprocesses keep their compiled programs away from the user's."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def assert_x64_stays_off():
    """Users run with 64 bits off, and nothing may turn them on."""
    yield
    assert not jax.config.jax_enable_x64


@pytest.fixture
def x64(assert_x64_stays_off):
    with jax.enable_x64():
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def compilation_events():
    events = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event) if event.endswith("backend_compile_duration") else None
    )
    jax.jit(lambda x: x + 1)(0)
    assert events, "JAX no longer reports compilations under this name"
    return events


@pytest.fixture
def compilations(compilation_events):
    """A list that grows by one at each compilation."""
    compilation_events.clear()
    return compilation_events
