"""Build the Cython kernels: one source, compiled once for each instruction set."""

from __future__ import annotations

import gc
import os
import platform
import re
import shlex
import shutil
import subprocess
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("pgmcore/_kernels")
GENERATED = Path("build/generated")
NUMPY = Path(np.get_include())
JOBS = os.cpu_count() or 1
SANITIZED = bool(os.environ.get("PGMCORE_SANITIZE"))  # see `make test-sanitized`

# Flags, and the doubles that two vector registers hold.
BASELINE = ([], 4)
X86_LEVELS = {
    "avx2": (["-march=x86-64-v3"], 8),
    "avx512": (["-march=x86-64-v4", "-mprefer-vector-width=512"], 16),
}
# Scalar code gains nothing from wider vectors, so it is built once. It must not make a Block,
# whose padding depends on the instruction set.
SCALAR = {
    "arena", "autoregression", "buckets", "bugs_arrays", "bugs_conjugate", "bugs_functions",
    "bugs_laws", "bugs_links", "bugs_updates", "clusters", "conditionals", "contexts", "cpu",
    "density", "density_view", "discrete", "distance", "factorial", "followers", "gathers",
    "graph", "mean_field", "metropolis", "nuts", "ordering", "paths", "sampler", "search",
    "slice", "small", "topic_gibbs", "trws",
}  # fmt: skip
SUMS_IN_ANY_ORDER = ["-fassociative-math -fno-signed-zeros -fno-trapping-math"]
OWN_FLAGS = {
    "metric": SUMS_IN_ANY_ORDER,
    "nuts": SUMS_IN_ANY_ORDER,
    "products": SUMS_IN_ANY_ORDER,
    "gathers": ["-fno-tree-vectorize", "-funroll-loops"],
}

FLAGS = [
    "-O3",
    "-g0",
    "-fno-wrapv",
    "-fno-trapping-math",
    "-fno-math-errno",
    # Tiles take their sizes as arguments, which become constants only once they are inlined.
    "'-DCYTHON_INLINE=__inline__ __attribute__((always_inline))'",
    # Without the next three, GCC moves register tiles to memory.
    "-fno-loop-unroll-and-jam",
    "-fno-tree-loop-distribute-patterns",
    "--param=max-completely-peel-times=4",
]
SANITIZER = ["-fsanitize=address", "-fno-omit-frame-pointer", "-O1", "-g1"] if SANITIZED else []
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": SANITIZED,
    "wraparound": False,
    "initializedcheck": SANITIZED,
    "cdivision": True,
    "auto_pickle": False,
    "binding": False,
}

# Cython's argument parsers and its helpers for Python objects. Inlined and fully optimised, they
# would take nearly half of the build's time. The bodies of our functions are kept apart from them.
GLUE = re.compile(
    r"static (?:CYTHON_INLINE )?(?=.*PyObject)(?=[^(\n]*__(?:Pyx|pyx_pw|pyx_tp|pyx_pymod)_\w+\()",
)
BODY = re.compile(r"static (?=[^(\n]*__pyx_pf_\w+\()")


@cache
def accepted(flags: str) -> bool:
    """Whether the C compiler takes these flags together."""
    compiler = os.environ.get("CC") or sysconfig.get_config_var("CC")
    if not compiler:
        return False
    command = [
        *shlex.split(f"{compiler} {flags}"),
        "-Werror",
        "-x",
        "c",
        "-c",
        "-",
        "-o",
        os.devnull,
    ]
    return subprocess.run(command, input=b"int probe;", capture_output=True).returncode == 0


def extension(name: str, sources: list[str], flags: list[str], lanes: int) -> Extension:
    flags = flags + OWN_FLAGS.get(name.rpartition(".")[2], [])
    return Extension(
        name,
        sources,
        extra_compile_args=shlex.split(" ".join(filter(accepted, FLAGS + flags))) + SANITIZER,
        extra_link_args=SANITIZER,
        # NumPy's generators, for rng.pxd. The libraries are static: only their callers grow.
        include_dirs=[str(NUMPY)],
        library_dirs=[str(NUMPY.parent / "lib"), str(NUMPY.parents[1] / "random" / "lib")],
        libraries=["npyrandom", "npymath"],
        define_macros=[
            ("PGMCORE_LANES", str(lanes)),
            ("PGMCORE_PREFETCH", "__builtin_prefetch" if accepted("-O3") else "(void)"),
        ],
    )


def variant(generated: Extension, level: str) -> Extension:
    """An extension for one instruction set. It has a copy of the C, and so its own object file."""
    source = Path(generated.sources[0])
    code = source.read_text(encoding="utf-8")
    if accepted("-O3"):
        code = GLUE.sub('static __attribute__((noinline, unused, optimize("O1"))) ', code)
        code = BODY.sub("static __attribute__((noinline)) ", code)
    copy = GENERATED / level / source.name
    copy.parent.mkdir(exist_ok=True)
    copy.write_text(code, encoding="utf-8")
    shutil.copystat(source, copy)
    if level == "baseline":
        return extension(generated.name, [str(copy)], *BASELINE)
    return extension(f"pgmcore._kernels.{level}.{source.stem}", [str(copy)], *X86_LEVELS[level])


def extensions() -> list[Extension]:
    widens = platform.machine().lower() in ("x86_64", "amd64") and not SANITIZED
    levels = [level for level, (flags, _) in X86_LEVELS.items() if widens and accepted(flags[0])]
    sources = [path for path in sorted(KERNELS.glob("*.pyx")) if levels or path.stem != "cpu"]
    gc.set_threshold(100_000)  # Cython spends a third of its time on needless collections
    generated = cythonize(
        [extension(f"pgmcore._kernels.{path.stem}", [str(path)], *BASELINE) for path in sources]
        + [extension("pgmcore._cyutility", [], *BASELINE)],
        build_dir=str(GENERATED),
        compiler_directives=DIRECTIVES,
        shared_utility_qualified_name="pgmcore._cyutility",
        nthreads=JOBS,
    )
    hot = [e for e in generated if e.name.rpartition(".")[2] not in SCALAR | {"_cyutility"}]
    wide = [variant(e, level) for level in levels for e in hot]
    return wide + [variant(e, "baseline") for e in generated]


class ParallelBuild(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or JOBS

    def copy_extensions_to_source(self) -> None:
        for built in self.extensions:
            Path(*built.name.split(".")[:-1]).mkdir(exist_ok=True)
        super().copy_extensions_to_source()


if __name__ == "__main__":
    setup(ext_modules=extensions(), cmdclass={"build_ext": ParallelBuild})
