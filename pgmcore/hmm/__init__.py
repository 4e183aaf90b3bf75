"""Hidden Markov models: the component of each row is the state of a hidden chain."""

from pgmcore.hmm._hmm import HMM
from pgmcore.hmm._inference import BestPath, Posterior, forward_backward, viterbi
from pgmcore.hmm._named import CategoricalHMM, GaussianHMM, PoissonHMM

__all__ = [
    "HMM",
    "BestPath",
    "CategoricalHMM",
    "GaussianHMM",
    "PoissonHMM",
    "Posterior",
    "forward_backward",
    "viterbi",
]
