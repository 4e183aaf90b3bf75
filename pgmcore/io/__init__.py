"""Networks and factor graphs in other programs' files."""

from pgmcore.io._files import read, write

__all__ = ["read", "write"]
