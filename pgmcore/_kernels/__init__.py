"""Compiled kernels: arrays in, arrays out, no GIL.

The build for the best instruction set goes first on the package's path, so that module names
are the same at every level.
"""

import os
from pathlib import Path


def _available() -> list[str]:
    built = [level for level in ("avx2", "avx512") if Path(__path__[0], level).is_dir()]
    if not built:
        return ["baseline"]
    from pgmcore._kernels.cpu import supported_levels

    return ["baseline", *(level for level in built if level in supported_levels())]


AVAILABLE = _available()
LEVEL = os.environ.get("PGMCORE_SIMD") or AVAILABLE[-1]
if LEVEL not in AVAILABLE:
    raise ImportError(f"PGMCORE_SIMD is {LEVEL!r}, but this machine runs {', '.join(AVAILABLE)}.")
if LEVEL != "baseline":
    __path__.insert(0, str(Path(__path__[0], LEVEL)))
