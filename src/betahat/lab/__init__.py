"""Seeded Monte Carlo experiments, on the same estimators that fit real data.

`run` performs one of the ready-made `experiments`, in which a result of the theory holds, and then
fails without its key assumption. `simulate` does the same for a population of your own.
"""

from betahat.lab.catalogue import experiments, run
from betahat.lab.experiment import Result
from betahat.lab.simulation import Simulation, simulate

__all__ = ["Result", "Simulation", "experiments", "run", "simulate"]
