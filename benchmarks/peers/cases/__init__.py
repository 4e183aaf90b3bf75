from . import chains, fields, mixtures, posteriors  # noqa: F401
from .registry import CASES

__all__ = ["CASES"]
