"""What this installation runs on."""

import platform
from importlib.metadata import version

from pgmcore import _kernels
from pgmcore._threads import thread_count
from pgmcore._version import __version__


def show_config() -> None:
    """Print the versions, the instruction set of the kernels and the default thread count."""
    available = ", ".join(_kernels.AVAILABLE)
    print(f"pgmcore {__version__} on Python {platform.python_version()}, {platform.machine()}")
    print(f"kernels: {_kernels.LEVEL} (available: {available}; PGMCORE_SIMD chooses one)")
    print(f"threads: {thread_count(None)}")
    for package in ("numpy", "scipy", "scikit-learn"):
        print(f"{package}: {version(package)}")
