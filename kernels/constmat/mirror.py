"""Find a matrix's mirror symmetry, which halves its products.

An operator of a symmetric element stays the same, but for signs, if its rows and its columns are swapped in pairs.
Half the sum of a pair's rows of C then depends only on the sums of B's pairs of rows, and half their difference only
on B's differences. That makes two products of a quarter of the size. Spectral methods call this an even-odd split.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .problem import Array
from .products import Part

LARGEST = 2**20  # values of a matrix that is searched
MOST_PARTNERS = 24  # that are tried for the first row
MOST_CHOICES = 16  # of further pairs, where the pairs so far leave a choice
WORTHWHILE = 0.8  # the share of the products that may remain


class Folded(NamedTuple):
    """A matrix as its even and its odd half, or as a single half that is all of it.

    Two halves take u + s v and u - s v, where u and v are the rows `sources[:, j]` of B, and s is `source_signs[j]`.
    If they give E and O, the rows `targets[:, i]` of C are E + O and `target_signs[i]` (E - O). A column with no
    partner has the sign 0, and a row with no partner has the second target -1.
    """

    halves: Array  # [half, i, j]
    targets: Array
    sources: Array
    target_signs: Array
    source_signs: Array

    @classmethod
    def whole(cls, a: Array) -> "Folded":
        m, k = a.shape
        return cls(a[None], np.arange(m)[None], np.arange(k)[None], np.ones(m, a.dtype), np.zeros(k, a.dtype))

    @property
    def is_mirrored(self) -> bool:
        return len(self.halves) == 2

    @property
    def pattern(self) -> Array:
        return np.array(self.halves.any(axis=0))

    @property
    def products(self) -> int:
        return len(self.halves) * int(self.pattern.sum())

    def take(self, part: Part, height: int, width: int) -> "Folded":
        """Return a submatrix, padded with zeros to a size. The padding has no target, and repeats the last source."""
        rows, columns = np.array(part.rows, int), np.array(part.columns, int)
        below, right = (0, height - len(rows)), (0, width - len(columns))
        return Folded(
            halves=np.pad(self.halves[:, rows[:, None], columns], ((0, 0), below, right)),
            targets=np.pad(self.targets[:, rows], ((0, 0), below), constant_values=-1),
            sources=np.pad(self.sources[:, columns], ((0, 0), right), "edge"),
            target_signs=np.pad(self.target_signs[rows], below),
            source_signs=np.pad(self.source_signs[columns], right),
        )


def fold(a: Array) -> Folded | None:
    """Return the halves with the fewest products, or None if no mirror saves enough of them."""
    mirrors = _find_mirrors(_hash_magnitudes(a)) if a.size <= LARGEST else ()
    best = min((fold_along(a, *mirror) for mirror in mirrors), key=lambda folded: folded.products, default=None)
    return best if best and best.products <= WORTHWHILE * np.count_nonzero(a) else None


def fold_along(a: Array, rows: Array, columns: Array) -> Folded:
    """Return the halves for which each row and each column has the partner that is listed for it.

    They are right whatever the partners are, since columns that are not exactly each other's images are left single.
    """
    image = a[np.ix_(rows, columns)]
    row_signs, column_signs = _find_signs(np.sign(a) * image)
    row_signs = row_signs[np.minimum(rows, np.arange(len(rows)))]
    is_exact = (image == np.outer(row_signs, column_signs) * a).all(axis=0)
    own = np.arange(len(columns))
    columns = np.where(is_exact & is_exact[columns], columns, own)
    i, j = np.flatnonzero(rows >= np.arange(len(rows))), np.flatnonzero(columns >= own)
    first, second = a[np.ix_(i, j)] / 2, row_signs[i, None] * a[np.ix_(rows[i], j)] / 2
    return Folded(
        halves=np.array([first + second, first - second]),
        targets=np.array([i, np.where(rows[i] == i, -1, rows[i])]),
        sources=np.array([j, columns[j]]),
        target_signs=row_signs[i],
        source_signs=np.where(columns[j] == j, 0, column_signs[j]),
    )


def _find_signs(votes: Array) -> tuple[Array, Array]:
    """Return a sign for each row and each column, such that their products have the signs of the larger votes."""
    row_signs = (~votes.any(axis=1)).astype(votes.dtype)
    while not row_signs.all():
        column_signs = np.sign(row_signs @ votes)
        reached = np.where(row_signs, row_signs, np.sign(votes @ column_signs))
        if (reached == row_signs).all():  # the other rows share no column with these
            reached[np.argmin(abs(reached))] = 1
        row_signs = reached
    return row_signs, np.where(row_signs @ votes < 0, -1, 1).astype(votes.dtype)


def _hash_magnitudes(a: Array) -> Array:
    """Return a hash of each value, which is the same for magnitudes that differ by rounding, and 0 for zeros."""
    magnitudes, indices = np.unique(np.append(abs(a), 0), return_inverse=True)
    is_new = np.diff(magnitudes, prepend=0) > 3e-7 * magnitudes + 1e-9 * magnitudes[-1]
    return _mix(is_new.cumsum().astype(np.uint64))[indices[:-1]].reshape(a.shape)


def _mix(words: Array) -> Array:
    words = words * np.uint64(0x9E3779B97F4A7C15)
    return np.array((words ^ words >> np.uint64(29)) * np.uint64(0xBF58476D1CE4E5B9))


def _find_mirrors(hashes: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the partner of each row and of each column, for some of the matrix's mirrors.

    This is colour refinement, as for graphs. Rows get colours that tell them apart as far as their values do. Then two
    rows of one colour are marked, in one copy of the matrix as (a, b) and in another as (b, a). The marks spread, and
    each row finds its partner by its colour in the other copy.
    """
    colours = _refine(hashes, np.zeros((2, len(hashes)), np.uint64))
    values, counts = np.unique(colours[0, hashes.any(axis=1)], return_counts=True)
    if not len(values):
        return
    first, *partners = np.flatnonzero(colours[0] == values[counts.argmax()]).tolist()
    for partner in partners[:MOST_PARTNERS]:
        marked = _mark_pair(hashes, colours, first, partner)
        if marked is not None:
            marked = _make_choices(hashes, marked)
            yield _match(marked), _match(_mix(marked) @ hashes)


def _refine(hashes: Array, colours: Array) -> Array:
    """Return the rows' colours in both copies, once their columns' colours split them no further."""
    while True:
        refined = _mix(colours + _mix(_mix(colours + np.uint64(1)) @ hashes) @ hashes.T)
        if len(np.unique(refined)) == len(np.unique(colours)):
            return refined
        colours = refined


def _mark_pair(hashes: Array, colours: Array, row: int, partner: int) -> Array | None:
    """Return the colours with two rows marked as partners, or None if no mirror can swap those."""
    marked = colours.copy()
    marked[[0, 1], [row, partner]] = 1
    marked[[0, 1], [partner, row]] = 2
    marked = _refine(hashes, marked)
    return marked if np.array_equal(*np.sort(marked)) else None


def _make_choices(hashes: Array, colours: Array) -> Array:
    """Mark more pairs, while there are rows that share a colour."""
    for _ in range(MOST_CHOICES):
        _, indices, counts = np.unique(colours[0], return_inverse=True, return_counts=True)
        row = int(np.argmax(counts[indices] * hashes.any(axis=1)))
        partners = np.flatnonzero(colours[1] == colours[0, row])[::-1]
        if len(partners) == 1:
            break
        tries = (_mark_pair(hashes, colours, row, partner) for partner in [*partners[:MOST_PARTNERS], row])
        marked = next((marked for marked in tries if marked is not None), None)
        if marked is None:
            break
        colours = marked
    return colours


def _match(colours: Array) -> Array:
    """Return each index's partner, which has its colour in the other copy. One that has none is its own."""
    own = np.arange(colours.shape[1])
    partners = np.empty_like(own)
    partners[colours[0].argsort(kind="stable")] = colours[1].argsort(kind="stable")
    return np.where(partners[partners] == own, partners, own)
