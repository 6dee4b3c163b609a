from .data.example import load_example as load_example
from .frontier.fit import fit_frontier as fit_frontier
from .frontier.result import Frontier as Frontier
from .report.plots import plot as plot
from .simulation.populations import EmpiricalPopulation as EmpiricalPopulation
from .simulation.populations import GaussianPopulation as GaussianPopulation
from .simulation.populations import SampledPopulation as SampledPopulation
from .simulation.sweeps import sweep as sweep
