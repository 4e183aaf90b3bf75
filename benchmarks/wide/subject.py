"""What the wide benchmark needs to know of a model."""

from collections.abc import Callable
from dataclasses import dataclass, field

SUBJECTS = []


@dataclass
class Subject:
    """A model, a source of data for it, and perhaps a peer's model of the same.

    `data(n, rng)` gives the arguments that methods take by name, such as `X`, `y` and `lengths`.
    Each public method whose required arguments are among them is timed, beside the peer's method
    of that name. `calls` and `peer_calls` add or replace methods: `call(model, **data)`.
    A subject that is not fitted, such as an engine, has only `calls`.
    """

    name: str
    model: Callable
    data: Callable
    peer: Callable | None = None
    sizes: tuple = (211, 7_019, 70_190)  # small, large, and ten times that
    forms: tuple = ("float32", "fortran", "pandas", "polars", "missing")
    calls: dict = field(default_factory=dict)
    peer_calls: dict = field(default_factory=dict)

    def __post_init__(self):
        SUBJECTS.append(self)
