import os
import shutil
import signal
import subprocess
from contextlib import ExitStack

import pytest
from hip_program import SOURCE, build_program, bundle_kernels
from hypothesis import settings
from support import REPOSITORY, USUAL_CACHE, Project, kernel
from support.cards import TimingCard
from support.direct import FAMILIES, nvidia

from hipkiln.toolchains import embedded, hipcc, nvcc

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads spin in every process that imports NumPy
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the slowest tests, and slow repeats")


def pytest_configure(config):
    # A shell's background job ignores SIGINT, and would pass that on to the runs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not hasattr(config, "workerinput") and config.option.markexpr not in ("hipcc", "cuda"):
        embedded.install()


def pytest_runtest_setup(item):
    thorough = item.get_closest_marker("thorough")
    is_meant = thorough and (not thorough.args or any(f"[{start}" in item.name for start in thorough.args))
    if is_meant and not item.config.getoption("thorough"):
        pytest.skip("it needs --thorough")
    if item.get_closest_marker("nvcc") and not nvcc.find():
        pytest.skip("no nvcc")
    if item.get_closest_marker("cuda") and not nvidia():
        (pytest.fail if item.config.option.markexpr == "cuda" else pytest.skip)("no sm_90 GPU")
    if item.get_closest_marker("hipcc") and not _hipcc_knows_gfx1201():
        # Asked for by name, they must not pass by being skipped.
        (pytest.fail if item.config.option.markexpr == "hipcc" else pytest.skip)("no hipcc that knows gfx1201")


def _hipcc_knows_gfx1201():
    command = ["hipcc", "--genco", "--offload-arch=gfx1201", "-x", "hip", os.devnull, "-###"]
    return shutil.which("hipcc") and subprocess.run(command, capture_output=True).returncode == 0


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    mirrors = ("HIPKILN_CONDA_CHANNEL", "HIPKILN_DEBIAN_MIRROR")
    for name in [name for name in os.environ if name.startswith(("HIPKILN_", "HIPCC_")) and name not in mirrors]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HIPKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HIPKILN_TOOLCHAIN", "embedded")


@pytest.fixture(scope="session")
def headers(tmp_path_factory, pytestconfig):
    """A cache with gfx1201's precompiled header, and no object that a test will ask for."""
    seed = Project(tmp_path_factory.mktemp("headers") / "project")
    seed.source("k.hip", kernel(body="*x = 0.54321f;"))
    toolchain = "hipcc" if pytestconfig.option.markexpr == "hipcc" else "embedded"
    seed.doit("compile", HIPKILN_TOOLCHAIN=toolchain, HIPKILN_CACHE=str(cache := seed.root.with_name("cache")))
    return cache


@pytest.fixture
def project(tmp_path, request):
    """Making a header is most of a small test's time, so only the tests of the build itself start without one."""
    is_cold = request.module.__name__ in ("test_build", "test_toolchains", "test_spec", "test_routes")
    if not is_cold and request.config.option.markexpr != "cuda":
        shutil.copytree(request.getfixturevalue("headers"), tmp_path / "cache", dirs_exist_ok=True)
    return Project(tmp_path / "project")


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """tests/projects/awkward, built. It is shared, so a test must not change it."""
    built = Project(tmp_path_factory.mktemp("awkward") / "project").copy(REPOSITORY / "tests/projects/awkward")
    built.doit(HIPKILN_TOOLCHAIN="embedded", HIPKILN_CACHE=str(built.root.with_name("cache")))
    return built


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """This project's kernels, built for the AMD archs of .ci/run, whose gate has filled the cache. It is shared."""
    built = Project(tmp_path_factory.mktemp("library") / "project").with_library()
    for folder in ("dispatch", "examples", "baselines"):
        shutil.copytree(REPOSITORY / folder, built.root / folder)
    shutil.copy(REPOSITORY / "arch_matrix.yaml", built.root)
    built.doit(
        *(f"compile:{arch}" for arch in (*FAMILIES, "gfx950")), HIPKILN_TOOLCHAIN="embedded", HIPKILN_CACHE=USUAL_CACHE
    )
    return built


@pytest.fixture
def plug_in(monkeypatch):
    """Return a function that serves a card of support/cards.py, for the processes that the test starts after that."""
    with ExitStack() as stack:

        def plug_in(card):
            for name, value in stack.enter_context(card).env.items():
                monkeypatch.setenv(name, value)
            return card

        yield plug_in


@pytest.fixture
def card(plug_in):
    """The processes that the test starts have a gfx1201, unless they are given NO_CARD."""
    return plug_in(TimingCard())


@pytest.fixture(scope="session")
def fat_binary(tmp_path_factory):
    return bundle_kernels(SOURCE, ["gfx1100", "gfx90a:xnack-"], tmp_path_factory.mktemp("kernels"))


@pytest.fixture(scope="session")
def hip_program(tmp_path_factory, fat_binary):
    """tests/standin/program.hip, built."""
    return build_program(SOURCE, fat_binary, tmp_path_factory.mktemp("program") / "program")


@pytest.fixture
def real_hipcc(monkeypatch):
    monkeypatch.setenv("HIPKILN_TOOLCHAIN", "hipcc")
    return next(hipcc.candidates())


@pytest.fixture(params=["embedded", pytest.param("hipcc", marks=pytest.mark.hipcc)])
def each_toolchain(request, monkeypatch):
    monkeypatch.setenv("HIPKILN_TOOLCHAIN", request.param)
    return request.param
