"""Build what operators_run.py times, in a folder. This needs nvcc, PyFR and GiMMiK, and no GPU."""

import argparse
import itertools
import json
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import CORES, DOIT, measure, write_project

from hipkiln.toolchains import base, nvcc

KERNELS = Path(__file__).resolve().parent.parent / "kernels"
TWELVE = ["p2_hex_m0", "p2_tet_m0", "p2_tet_m132", "p3_hex_m132", "p3_tet_m3", "p3_tet_m460", "p4_hex_m3", "p4_tet_m0"]
TWELVE += ["p4_tet_m132", "p5_hex_m460", "p5_tet_m460", "p5_tet_m6"]
OPERATORS = {"m0": "M0", "m3": "M3", "m6": "M6", "m132": "M1 - M3*M2", "m460": "M4 - M6*M0"}
POINTS = {
    "interfaces-line": "flux-pts = gauss-legendre",
    "elements-tri": "soln-pts = williams-shunn",
    "elements-quad": "soln-pts = gauss-legendre",
    "interfaces-tri": "flux-pts = williams-shunn",
    "interfaces-quad": "flux-pts = gauss-legendre",
    "elements-tet": "soln-pts = shunn-ham",
    "elements-hex": "soln-pts = gauss-legendre",
    "elements-pri": "soln-pts = williams-shunn~gauss-legendre",
    "elements-pyr": "soln-pts = gauss-legendre",
}
SIDES = (8, 13, 20, 32, 45, 64, 84, 112, 150, 200)
# Each folder's elements. The cost model was shaped on "high", and not on "held_out". PyFR's pyramids end at order 6.
ELEMENTS = {
    "others": [*itertools.product((2, 3, 4, 5), ("Tet", "Hex", "Pri", "Pyr"))],
    "high": [*itertools.product((6, 7), ("Tri", "Quad", "Tet", "Hex", "Pri")), (6, "Pyr")],
    "held_out": [(8, kind) for kind in ("Tri", "Quad", "Tet", "Hex", "Pri")],
}
MOST_FOR_GIMMIK = 4600  # nonzeros, in "high" and "held_out": it unrolls them in each of a dozen candidates


class Group(NamedTuple):
    folder: str
    dtype: str = "f64"
    beta: int = 0


GROUPS = {
    "twelve": Group("twelve"),
    "beta1": Group("twelve", beta=1),
    "others": Group("others"),
    "sweep": Group("sweep"),
    **{f"{folder}_{dtype}": Group(folder, dtype) for folder in ("high", "held_out") for dtype in ("f64", "f32")},
}


def make_matrices(folder: str) -> Iterator[tuple[str, Any]]:
    """Yield each matrix of a folder, with its name."""
    from pyfr import inifile, shapes

    if folder == "sweep":
        for m, k in itertools.product(SIDES, repeat=2):
            yield f"{m}x{k}", np.random.default_rng(m * 1000 + k).standard_normal((m, k))
        return
    sections = "".join(f"[solver-{section}]\n{line}\n" for section, line in POINTS.items())
    for order, kind in ELEMENTS["others" if folder == "twelve" else folder]:
        points = sections.replace("shunn-ham", "alpha-opt") if order > 6 else sections  # the former end at order 6
        shape = getattr(shapes, f"{kind}Shape")(None, inifile.Inifile(f"[solver]\norder = {order}\n{points}"))
        for operator, expression in OPERATORS.items():
            name = f"p{order}_{kind.lower()}_{operator}"
            if (name in TWELVE) == (folder == "twelve"):
                yield name, shape.opmat(expression)


def write_peers(root: Path, kernel: str, a: Any, beta: int) -> list[dict[str, Any]]:
    """Write GiMMiK's CUDA and PTX candidates that take plain pointers, with n baked in as PyFR has it."""
    from gimmik import CUDAMatMul, PTXMatMul

    n, found = 10**9 // a.itemsize // sum(a.shape) // 128 * 128, list[dict[str, Any]]()
    for maker, suffix, more in ((CUDAMatMul, "cu", {}), (PTXMatMul, "ptx", {"smem_max": 232448})):
        generator = maker(a, beta=beta, aligne=128, n=n, ldb=n, ldc=n)
        for source, meta in generator.kernels(a.dtype, compute_capability=(9, 0), **more):
            assert meta["args"] == ("b", "c")
            path = root / "gimmik" / f"{kernel}.{len(found)}.{suffix}"
            path.write_text(wrap_cuda(source) if suffix == "cu" else source)
            launch = {"grid": meta["grid"], "block": meta["block"], "lds": meta.get("dynamic_shared", 0)}
            found.append({"file": f"{path.stem}.cubin", "name": f"{suffix} {meta['tplname']}", **launch})
    return found


def compile_peer(path: Path) -> None:
    target = "-arch=sm_90a" if path.suffix == ".ptx" else "-arch=sm_90"
    base.run([nvcc.find() or "nvcc", "-cubin", target, path.name, "-o", f"{path.stem}.cubin"], path.parent)
    path.unlink()


def wrap_cuda(source: str) -> str:
    """Return GiMMiK's source with a plain name for its kernel, which follows its overloaded operators."""
    return source.replace("__global__", 'extern "C" __global__')


def describe(root: Path, job: tuple[str, str]) -> dict[str, Any]:
    """Return what operators_run.py needs to know of a group's matrix, and write GiMMiK's candidates for it."""
    group, name = job
    folder, dtype, beta = GROUPS[group]
    a = np.load(root / "kernels" / folder / f"{name}.npy").astype(np.float64 if dtype == "f64" else np.float32)
    has_peers = folder == "twelve" or (folder in ("high", "held_out") and np.count_nonzero(a) <= MOST_FOR_GIMMIK)
    theirs = write_peers(root, f"{group}_{name}", a, beta) if has_peers else []
    return {
        "group": group,
        "name": name,
        "file": f"{folder}/{name}.npy",
        "dtype": dtype,
        "beta": beta,
        "gimmik": theirs,
    }


def build(root: Path, groups: Sequence[str]) -> None:
    entries = {}
    for group in groups:
        folder, dtype, beta = GROUPS[group]
        entries[group] = {"declare": "matrices.py:declare", "options": {"matrix": folder, "dtype": dtype, "beta": beta}}
    write_project(root, ["sm_90"], entries)
    shutil.copytree(KERNELS, root / "kernels", dirs_exist_ok=True, ignore=shutil.ignore_patterns("manifest.yaml"))
    jobs = []
    for folder in dict.fromkeys(GROUPS[group].folder for group in groups):
        (root / "kernels" / folder).mkdir(exist_ok=True)
        for name, a in make_matrices(folder):
            np.save(root / "kernels" / folder / f"{name}.npy", a)
            jobs += [(group, name) for group in groups if GROUPS[group].folder == folder]
    measure(DOIT, root)
    (root / "gimmik").mkdir(exist_ok=True)
    with ProcessPoolExecutor(CORES) as pool:
        (root / "jobs.json").write_text(json.dumps(list(pool.map(partial(describe, root), jobs))))
        sources = [path for path in (root / "gimmik").iterdir() if path.suffix != ".cubin"]
        list(pool.map(compile_peer, sorted(sources, key=lambda path: -path.stat().st_size)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=[*GROUPS])
    options = parser.parse_args()
    build(options.folder.resolve(), options.groups)
