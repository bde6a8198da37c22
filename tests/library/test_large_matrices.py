"""The strategies for constant matrices of high order: repeated submatrices, bands, and mirrors."""

import numpy as np
import pytest
from test_matrices import declaring, matrices, random

from constmat import bands, mirror, repeated, sparse  # isort: skip


def derivatives(side, *others):
    """Return the derivatives along a line and along the other factor of a tensor product, as PyFR has them."""
    line = np.random.default_rng(side).standard_normal((side, side))
    return [*(np.kron(np.eye(side), other) for other in others), np.kron(line, np.eye(len(others[0])))]


def rounded(a):
    """Return the matrix with one value changed and one zero filled, so that two copies are not quite like the rest."""
    a = a.copy()
    a[0, 0] *= 1.25
    a[-1, 3] = 0.5
    return a


def mirrored(m, k, fixed=3):
    """Return a matrix that is its own image but for signs, with its rows and columns in no order."""
    rng = np.random.default_rng(m * k)
    rows, columns = (np.r_[np.arange(size - fixed)[::-1], size - fixed : size] for size in (m, k))
    row_signs, column_signs = (rng.choice([-1, 1], len(each))[np.minimum(each, each[each])] for each in (rows, columns))
    a = rng.standard_normal((m, k))
    a += np.outer(row_signs, column_signs) * a[np.ix_(rows, columns)]
    return a[np.ix_(rng.permutation(m), rng.permutation(k))]


PRISM = derivatives(8, *np.random.default_rng(0).standard_normal((2, 17, 17)))
REPEATING = {
    "gradient": np.vstack([*derivatives(7, random(7, 7)), np.zeros((2, 49))]),
    "divergence": rounded(np.hstack(PRISM)),
    "faces": np.kron(np.eye(20), random(4, 2)),
}
DENSE = {"full": random(135, 70), "gaps": np.kron([[1, 0], [1, 1]], random(64, 56)), "mirror": mirrored(83, 71)}
CASES = [{"n": 1}, {"n": 4}, {"n": 140, "ldb": 140, "ldc": 152}]


def check_all(project, arch, options, files):
    """Check every variant for the matrices. Return their names, as kernel:variant."""
    declaring(project, arch, f"matrix: own, {options}", **files)
    project.edit("kernels/manifest.yaml", "options:", f"bench: [], cases: {CASES}, options:")
    project.doit("check")
    results = project.results("check")
    assert {row["status"] for row in results.values()} == {"passed"}
    return " ".join(results)


@pytest.mark.parametrize("by", ["rows", "columns"])
@pytest.mark.parametrize("name", [*REPEATING, "random"])
def test_the_copies_of_a_cover_add_up_to_the_matrix(name, by):
    a = REPEATING.get(name, random(40, 50, 0.1))
    total = np.zeros_like(a)
    for motif in repeated.find_cover(a, by, 6).motifs:
        for (top, left), values in motif.copies.items():
            total[np.ix_(top + np.array(motif.part.rows), left + np.array(motif.part.columns, int))] += values
    assert (total == a).all()


def test_a_hexahedrons_code_is_that_of_three_lines():
    line, eye = random(2, 8), np.eye(8)
    faces = np.vstack([np.kron(np.kron(x, y), z) for x, y, z in ((line, eye, eye), (eye, line, eye), (eye, eye, line))])
    gathered, scattered = repeated.find_cover(faces, "rows", 32), repeated.find_cover(faces.T, "columns", 32)
    assert (gathered.code, gathered.shared, scattered.code, scattered.shared) == (48, "b", 48, "c")


def unfold(folded, b):
    """Return A b, computed from A's halves."""
    own, partners = b[folded.sources]
    even, odd = (
        half @ (own + sign * folded.source_signs * partners) for half, sign in zip(folded.halves, (1, -1), strict=True)
    )
    c = np.full(folded.targets.max() + 2, np.nan)
    c[folded.targets[1]], c[folded.targets[0]] = folded.target_signs * (even - odd), even + odd
    return c[:-1]


def test_a_mirror_is_found_and_a_value_that_breaks_it_by_rounding_is_kept():
    a, b = mirrored(41, 33), np.random.default_rng(0).standard_normal(33)
    assert mirror.fold(a).halves.shape == (2, 22, 18)
    a[7, 5] *= 1 + 1e-10
    assert mirror.fold(a).halves.shape == (2, 22, 19)
    np.testing.assert_allclose(unfold(mirror.fold(a), b), a @ b, rtol=0, atol=1e-13)
    assert mirror.fold(random(41, 33)) is mirror.fold(np.zeros((4, 4))) is None


def test_halves_are_right_whatever_the_partners():
    rng = np.random.default_rng(0)
    for _ in range(200):
        m, k = rng.integers(1, 6, 2)
        a, b = rng.integers(-1, 2, (m, k)).astype(float), rng.standard_normal(k)
        folded = mirror.fold_along(a, np.arange(m)[::-1], np.arange(k)[::-1])
        np.testing.assert_allclose(unfold(folded, b), a @ b, atol=1e-14)


def test_bands_follow_the_blocks_of_a_shuffled_matrix():
    blocks = np.repeat(np.eye(3, dtype=bool), (20, 31, 9), axis=0).repeat(40, axis=1)
    pattern = np.random.default_rng(0).permutation(blocks)
    cut = bands.BandCutter(pattern, sparse.chained(pattern)).cut(32)
    assert sorted((len(band.rows), len(band.columns)) for band in cut) == [(9, 40), (20, 40), (31, 40)]


@pytest.mark.parametrize(
    ("arch", "options", "names", "strategies"),
    [
        ("gfx1100", "beta: -0.5", ["divergence", "faces", "mirror"], ["_table_clds", "repeated4_teams", "_halves"]),
        ("gfx942", "dtype: f32", ["gradient", "mirror"], ["_blds", "mfma_streamed", "mfma_folded"]),
    ],
)
def test_every_strategy_is_right(project, arch, options, names, strategies):
    checked = check_all(project, arch, options, {name: (REPEATING | DENSE)[name] for name in names})
    assert [part for part in strategies if part not in checked] == []


@pytest.mark.parametrize("block", [random(64, 56), mirrored(64, 56, fixed=0)], ids=["whole", "folded"])
def test_a_streaming_block_goes_through_bands_of_several_lengths_and_many_strips(project, block):
    a = np.kron([[1, 0], [2, 3]], block)
    b, c = np.random.default_rng(0).standard_normal((112, 1030)), np.ones((128, 1030))
    matrices.multiplier(a, beta=1, device="emulated:gfx942")(b, c)
    np.testing.assert_allclose(c, a @ b + 1, atol=1e-12)
