"""Exact PR and MAR on a folder of UAI instances, against their published answers.

Each runs in its own process, with a minute and 8 GB. For a network, only time and memory show.
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from pgmcore.inference import JunctionTree
from pgmcore.io import read


def solve(path):
    stem, start = path.removesuffix(".gz"), time.perf_counter()
    evidence = read(f"{stem}.evid") if Path(f"{stem}.evid").exists() else None
    beliefs = JunctionTree(read(path), memory_limit=7.5e9).infer(evidence)
    seconds, right = time.perf_counter() - start, None
    found = {
        "PR": [beliefs.log_partition / np.log(10)],
        "MAR": [len(beliefs), *(x for own in beliefs.values() for x in (len(own), *own))],
    }
    for task, ours in found.items():
        if (answer := Path(f"{stem}.{task}")).exists():
            published = np.array(answer.read_text().split()[1:], float)
            right = right is not False and bool(np.allclose(ours, published, rtol=1e-5, atol=1e-5))
    return {
        "seconds": round(seconds, 2),
        "GB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6, 2),
        "right": right,
    }


def main(paths):
    for path in paths:
        try:
            done = subprocess.run(
                [sys.executable, __file__, "--one", path],
                capture_output=True,
                text=True,
                timeout=60,
            )
            outcome = (done.stdout or done.stderr).strip().splitlines()[-1][:120]
        except subprocess.TimeoutExpired:
            outcome = "no answer in a minute"
        print(f"{Path(path).name:32}{outcome}", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--one":
        print(json.dumps(solve(sys.argv[2])))
    else:
        main(sys.argv[1:])
