"""Factor graphs for the engines, small tables by name, and the independences of a graph's shape."""

from pgmcore.graph._factor_graph import FactorGraph
from pgmcore.graph._structure import (
    EquivalenceClass,
    d_separated,
    equivalence_class,
    from_networkx,
    markov_blanket,
    moralize,
    separated,
    to_networkx,
)
from pgmcore.graph._table import Table

__all__ = [
    "EquivalenceClass",
    "FactorGraph",
    "Table",
    "d_separated",
    "equivalence_class",
    "from_networkx",
    "markov_blanket",
    "moralize",
    "separated",
    "to_networkx",
]
