"""The best of five reads of a gzipped BIF file, once unpacked, by pgmcore and by pyAgrum."""

import gzip
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import pyagrum

from pgmcore.io import read

with tempfile.TemporaryDirectory() as folder:
    plain = Path(folder, "network.bif")
    plain.write_bytes(gzip.decompress(Path(sys.argv[1]).read_bytes()))
    for name, reader in {"pgmcore": read, "pyagrum": pyagrum.loadBN}.items():
        print(name, f"{min(timeit.repeat(partial(reader, str(plain)), number=1, repeat=5)):.3f} s")
