"""The progress bar behind `verbose=True`."""

from __future__ import annotations

from typing import Self


class Progress:
    """Shows nothing, and imports nothing, unless `verbose`."""

    def __init__(self, verbose: bool | int, total: int, description: str) -> None:
        self._bar = None
        if verbose:
            from tqdm import tqdm

            self._bar = tqdm(total=total, desc=description)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, steps: int = 1, **figures: float) -> None:
        if self._bar is not None:
            self._bar.set_postfix(figures, refresh=False)
            self._bar.update(steps)
