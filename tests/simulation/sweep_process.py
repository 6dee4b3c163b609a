"""A sweep in its own process: OUTPUT_PATH REPLICATES [CHECKPOINT [PORT RANK]]."""

import os
import signal
import sys

import jax
import numpy as np

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
output_path, replicates, checkpoint, port, rank = (*sys.argv[1:], None, None, None)[:5]
if port:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, 2, int(rank), coordinator_bind_address=address, cluster_detection_method="deactivate"
    )

import jaxfront as jf  # noqa: E402
from jaxfront.simulation.runner import schedules  # noqa: E402
from tests.oracles import make_figure_5_population  # noqa: E402

if rank == "1":  # as on a host with a different core count
    schedules.count_usable_cores = lambda: 64
result = jf.sweep(
    *make_figure_5_population("a"), 3, int(replicates), int(os.environ.get("SEED", 0)), checkpoint=checkpoint or None
)
np.save(output_path, [result.empirical.mean, result.known_covariance.std, result.empirical.below])
