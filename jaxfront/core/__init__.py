"""Pure JAX kernels, to compose with your own `jit`, `vmap` and `grad`.

Arrays and pytrees go in and come out. Kernels follow their inputs' dtype, take explicit keys, change no
configuration and never raise on a value: a failure is a `Status` in the result, or NaN in a bare array.
"""

from jaxfront.core.glm.path import fit_glm_path
from jaxfront.core.linear.fairest import fairest
from jaxfront.core.linear.minimax import Minimax, minimax
from jaxfront.core.linear.moments import moments, risks
from jaxfront.core.linear.path import known_covariance_path, path
from jaxfront.core.linear.ridge import ridge_path
from jaxfront.core.sampling.designs import DesignModel, compute_design_excess, fit_design_model, split_budget
from jaxfront.core.sampling.excess import excess_risk
from jaxfront.core.sampling.gaussian_moments import make_gaussian_moments
from jaxfront.core.sampling.samplers import draw_moments
from jaxfront.core.sampling.sweep import SweepRisks, sweep
from jaxfront.core.training import TrainedPath, train_path
from jaxfront.core.transport.blind import BlindPotentials, fit_blind_potentials, repair_blind_scores
from jaxfront.core.transport.plug_in import QuantileMaps, fit_quantile_maps
from jaxfront.core.transport.repair import Potentials, fit_potentials, repair_scores
from jaxfront.core.transport.samples import compute_max_wasserstein
from jaxfront.formulas.gap import Fairest, Outcome
from jaxfront.formulas.moments import Moments
from jaxfront.formulas.status import Status
from jaxfront.formulas.theory import Excess

__all__ = [
    "BlindPotentials",
    "DesignModel",
    "Excess",
    "Fairest",
    "Minimax",
    "Moments",
    "Outcome",
    "Potentials",
    "QuantileMaps",
    "Status",
    "SweepRisks",
    "TrainedPath",
    "compute_design_excess",
    "compute_max_wasserstein",
    "draw_moments",
    "excess_risk",
    "fairest",
    "fit_blind_potentials",
    "fit_design_model",
    "fit_glm_path",
    "fit_potentials",
    "fit_quantile_maps",
    "known_covariance_path",
    "make_gaussian_moments",
    "minimax",
    "moments",
    "path",
    "repair_blind_scores",
    "repair_scores",
    "ridge_path",
    "risks",
    "split_budget",
    "sweep",
    "train_path",
]
