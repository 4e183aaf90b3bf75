"""Engines: each takes a factor graph, or a model that has one, and answers queries on it."""

from pgmcore.inference._belief_propagation import BeliefPropagation
from pgmcore.inference._engine import Engine
from pgmcore.inference._gibbs import Gibbs
from pgmcore.inference._junction_tree import JunctionTree
from pgmcore.inference._results import Assignment, Beliefs

__all__ = ["Assignment", "BeliefPropagation", "Beliefs", "Engine", "Gibbs", "JunctionTree"]
