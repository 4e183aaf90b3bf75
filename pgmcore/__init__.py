"""Probabilistic graphical models: compiled kernels under scikit-learn-style estimators."""

from pgmcore._config import show_config
from pgmcore._version import __version__

__all__ = ["__version__", "show_config"]
