"""Build what operators_run.py times, in a folder. This needs nvcc, PyFR and GiMMiK, and no GPU."""

import argparse
import itertools
import json
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from common import CORES, DOIT, measure, write_project

from hipkiln.toolchains import base, nvcc

KERNELS = Path(__file__).resolve().parent.parent / "kernels"
TWELVE = ["p2_hex_m0", "p2_tet_m0", "p2_tet_m132", "p3_hex_m132", "p3_tet_m3", "p3_tet_m460", "p4_hex_m3", "p4_tet_m0"]
TWELVE += ["p4_tet_m132", "p5_hex_m460", "p5_tet_m460", "p5_tet_m6"]
OPERATORS = {"m0": "M0", "m3": "M3", "m6": "M6", "m132": "M1 - M3*M2", "m460": "M4 - M6*M0"}
POINTS = {
    "interfaces-tri": "flux-pts = williams-shunn",
    "interfaces-quad": "flux-pts = gauss-legendre",
    "elements-tet": "soln-pts = shunn-ham",
    "elements-hex": "soln-pts = gauss-legendre",
    "elements-pri": "soln-pts = williams-shunn~gauss-legendre",
    "elements-pyr": "soln-pts = gauss-legendre",
}
SIDES = (8, 13, 20, 32, 45, 64, 84, 112, 150, 200)


def matrices() -> Iterator[tuple[str, str, Any]]:
    """Each with its group and its name."""
    from pyfr import inifile, shapes

    sections = "".join(f"[solver-{section}]\n{line}\n" for section, line in POINTS.items())
    for order, kind in itertools.product((2, 3, 4, 5), ("Tet", "Hex", "Pri", "Pyr")):
        shape = getattr(shapes, f"{kind}Shape")(None, inifile.Inifile(f"[solver]\norder = {order}\n{sections}"))
        for operator, expression in OPERATORS.items():
            name = f"p{order}_{kind.lower()}_{operator}"
            yield "twelve" if name in TWELVE else "others", name, shape.opmat(expression)
    for m, k in itertools.product(SIDES, repeat=2):
        yield "sweep", f"{m}x{k}", np.random.default_rng(m * 1000 + k).standard_normal((m, k))


def peers(root: Path, kernel: str, a: Any, beta: int) -> list[dict[str, Any]]:
    """GiMMiK's CUDA and PTX candidates that take plain pointers, with n baked in as PyFR has it."""
    from gimmik import CUDAMatMul, PTXMatMul

    n, found = 10**9 // 8 // sum(a.shape) // 128 * 128, list[dict[str, Any]]()
    for maker, suffix, more in ((CUDAMatMul, "cu", {}), (PTXMatMul, "ptx", {"smem_max": 232448})):
        generator = maker(a, beta=beta, aligne=128, n=n, ldb=n, ldc=n)
        for source, meta in generator.kernels(np.float64, compute_capability=(9, 0), **more):
            assert meta["args"] == ("b", "c")
            path = root / "gimmik" / f"{kernel}.{len(found)}.{suffix}"
            path.write_text(f'extern "C" {{\n{source}\n}}' if suffix == "cu" else source)
            base.run(
                [
                    nvcc.find() or "nvcc",
                    "-cubin",
                    "-arch=sm_90" + "a" * (suffix == "ptx"),
                    path.name,
                    "-o",
                    f"{path.stem}.cubin",
                ],
                path.parent,
            )
            path.unlink()
            launch = {"grid": meta["grid"], "block": meta["block"], "lds": meta.get("dynamic_shared", 0)}
            found.append({"file": f"{path.stem}.cubin", "name": f"{suffix} {meta['tplname']}", **launch})
    return found


def build(root: Path) -> None:
    groups = {"twelve": ("twelve", 0), "beta1": ("twelve", 1), "others": ("others", 0), "sweep": ("sweep", 0)}
    entries = {
        group: {"declare": "matrices.py:declare", "options": {"matrix": folder, "beta": beta}}
        for group, (folder, beta) in groups.items()
    }
    write_project(root, ["sm_90"], entries)
    shutil.copytree(KERNELS, root / "kernels", dirs_exist_ok=True, ignore=shutil.ignore_patterns("manifest.yaml"))
    jobs = []
    for folder, name, a in matrices():
        (root / "kernels" / folder).mkdir(exist_ok=True)
        np.save(root / "kernels" / folder / f"{name}.npy", a)
        jobs += [(group, name, a, beta) for group, (own, beta) in groups.items() if own == folder]
    measure(DOIT, root)
    (root / "gimmik").mkdir(exist_ok=True)

    def described(job: tuple[str, str, Any, int]) -> dict[str, Any]:
        group, name, a, beta = job
        theirs = peers(root, f"{group}_{name}", a, beta) if name in TWELVE else []
        return {"group": group, "name": name, "file": f"{groups[group][0]}/{name}.npy", "beta": beta, "gimmik": theirs}

    with ThreadPoolExecutor(CORES) as pool:
        (root / "jobs.json").write_text(json.dumps(list(pool.map(described, jobs))))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    build(parser.parse_args().folder.resolve())
