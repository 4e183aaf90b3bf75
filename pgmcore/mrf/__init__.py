"""Markov random fields: undirected models over discrete columns."""

from pgmcore.mrf._field import MarkovRandomField
from pgmcore.mrf._named import IsingModel, PottsModel

__all__ = ["IsingModel", "MarkovRandomField", "PottsModel"]
