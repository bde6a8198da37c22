"""Cut a matrix into bands of rows that use few of its columns, for src/constmat/streamed.h."""

from collections.abc import Sequence

import numpy as np

from .problem import Array
from .products import Part

TALLEST = 256
START_COST = 12  # of a band, in columns: the padding of its last panel, and the stores of its sums


class BandCutter:
    """Cuts one matrix to any height. `order` lists its rows so that neighbours use the same columns."""

    def __init__(self, pattern: Array, order: Sequence[int]) -> None:
        self._pattern = pattern
        self._order = order
        self._bands: dict[int, list[Part]] = {}
        # [last, extra]: the columns that a run of rows uses, if it has so many rows before its last one
        self._widths = np.empty((len(order), TALLEST), int)
        ages = np.full(pattern.shape[1], TALLEST)
        for position, row in enumerate(order):
            ages = np.where(pattern[row], 0, ages + 1)
            self._widths[position] = np.bincount(ages, minlength=TALLEST)[:TALLEST].cumsum()

    def cut(self, height: int) -> list[Part]:
        """Return the bands of at most `height` rows that have the fewest columns in all. Each has at least one."""
        if height not in self._bands:
            runs = [sorted(self._order[start:end]) for start, end in self._find_runs(height)]
            uses = [np.flatnonzero(self._pattern[rows].any(axis=0)).tolist() for rows in runs]
            self._bands[height] = [Part(rows, columns or [0]) for rows, columns in zip(runs, uses, strict=True)]
        return self._bands[height]

    def _find_runs(self, height: int) -> list[tuple[int, int]]:
        """Return where each band starts and ends in the order."""
        count = len(self._order)
        costs, starts = np.zeros(count + 1, int), [0] * (count + 1)  # of the best cut of the first so many rows
        for end in range(1, count + 1):
            most = min(height, end)
            options = costs[end - most : end] + self._widths[end - 1, :most][::-1]
            starts[end] = end - most + int(options.argmin())
            costs[end] = options.min() + START_COST
        runs = [(starts[count], count)]
        while end := runs[-1][0]:
            runs.append((starts[end], end))
        return runs[::-1]
