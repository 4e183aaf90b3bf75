"""Factor graphs: discrete variables and log-potentials, which any engine can run on."""

from pgmcore.graph._factor_graph import FactorGraph

__all__ = ["FactorGraph"]
