"""A real scheduler and worker processes, on loopback and over TLS. Each has its own folder and cache."""

import json
import operator
import os
import re
import shutil
import signal
import socket
import threading
import time
from contextlib import suppress

import psutil
import pytest
from support import Project
from support.cards import TimingCard
from support.manual import follow
from support.paced import COST, paced, requiring

from hipkiln.cluster import connection, offers, roster
from hipkiln.core.settings import Settings

CLI = "-c", "import sys, hipkiln.cli; sys.exit(hipkiln.cli.main())"
# It notes who ran it, and hangs on a worker that the test has asked to hold.
REFERENCE = """
import os, pathlib, time
import numpy as np

def twice(x, n):
    notes, who = pathlib.Path({notes!r}), os.environ.get("WHO", "client")
    if who != "client":  # which always asks for the answers, to confirm a worker's
        (notes / who).touch()
    if (notes / f"hold-{{who}}").exists():
        time.sleep(60)
    return {{"y": np.loadtxt(pathlib.Path(__file__).parent.parent / "data/factor.txt") * x}}
"""

# The bench shape's inputs come only once both workers are asking for them.
MEETING = """
import os, pathlib, time

def made(rng, n):
    if n == 64 and "WHO" in os.environ:
        pathlib.Path({folder!r}, os.environ["WHO"]).touch()
        deadline = time.time() + 60
        while len(os.listdir({folder!r})) < 2:
            assert time.time() < deadline, "the other GPU was idle"
            time.sleep(0.05)
    return {{"x": rng.random(n)}}
"""


class Cluster:
    def __init__(self, folder, headers):
        self._folder, self._headers, self.processes = folder, headers, []
        follow("how-to/sharing.md", folder, kinds="sh", heading="Secure the cluster with TLS")
        self.env = {"HIPKILN_TLS": str(folder / "tls"), "HIPKILN_TOOLCHAIN": "embedded"}
        self.scheduler = self._start("scheduler", "scheduler", "127.0.0.1:0")
        self.env["HIPKILN_CLUSTER"] = self.scheduler.said["address"]

    def worker(self, name, *words, **env):
        return self._start(name, "worker", self.env["HIPKILN_CLUSTER"], *(words or ("--jobs", "2")), **env)

    def _start(self, name, *words, **env):
        home = Project(self._folder / f"{name}{len(self.processes)}")
        shutil.copytree(self._headers, home.root / "cache")
        own = {"HIPKILN_CACHE": str(home.root / "cache"), "WHO": name, "TMPDIR": str(self._folder)}
        self.processes.append(process := home.start(*CLI, *words, "--json", **self.env, **own, **env))
        lines = []
        while lines[-1:] != ["}\n"]:
            lines.append(process.stdout.readline())
            assert lines[-1], "".join(lines)
        process.said, process.cache = json.loads("".join(lines)), home.root / "cache"
        return process

    def stop(self, keep=0):
        while len(self.processes) > keep:
            kill(self.processes.pop())


def kill(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    process.stdout.close()


@pytest.fixture(scope="module")
def _cluster(tmp_path_factory, headers):
    yield (made := Cluster(tmp_path_factory.mktemp("fleet"), headers))
    made.stop()


@pytest.fixture
def cluster(_cluster):
    yield _cluster
    _cluster.stop(keep=1)


@pytest.fixture
def cards():
    """For workers: the test's other processes do not find them."""
    with TimingCard("gfx1201") as first, TimingCard("gfx1100") as second:
        yield {card.targets: card for card in (first, second)}


@pytest.fixture
def own_cluster(tmp_path, headers):
    yield (made := Cluster(tmp_path / "fleet", headers))
    made.stop()


@pytest.fixture
def notes(project, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    paced(project)
    project.write("kernels/reference.py", REFERENCE.format(notes=str(folder)))
    project.write("data/factor.txt", "2")
    return folder


def holds(cache, sha256):
    return (cache / "blobs" / sha256[:2] / sha256).exists()


def outputs(project):
    return {name: (project.root / "build" / name).read_bytes() for name in ("gate.json", "gfx1201/manifest.json")}


def test_the_outputs_equal_a_local_runs_and_another_toolchain_compiles_nothing(cluster, project, notes, tmp_path):
    other = cluster.worker("other", CCC_OVERRIDE_OPTIONS="#+-DOTHER")
    same = cluster.worker("same")
    assert other.said["toolchains"][0]["id"] != same.said["toolchains"][0]["id"]
    paced(project, "W", "params: {W: [1, 2, 3, 4]}", body="if (W == 3 && i < n) y[i] = 0; BROKEN")
    project.write("kernels/reference.py", REFERENCE.format(notes=str(notes)))
    project.edit("kernels/src/k.hip", "#define TEXT", '#include "../../inc/b.h"\n#define TEXT')
    project.write("inc/b.h", "#if W == 4\n#error planted\n#endif\n#define BROKEN\n")
    said = project.doit("dispatch", "gate", ok=False, **cluster.env)
    assert "error: planted" in said
    assert "FAILED k:base.W-3 on gfx1201 (emulated)" in said
    assert "warning" not in said
    assert {path.name for path in notes.iterdir()} in ({"same"}, {"other"}, {"same", "other"})
    assert [(holds(same.cache, mark), holds(other.cache, mark)) for mark in project.hashes().values()] == [
        (True, False)
    ] * 3
    remote = outputs(project)
    shutil.rmtree(project.root / "build")
    project.doit("-a", "gate", ok=False)
    assert outputs(project) == remote
    processes = [psutil.Process(process.pid) for process in cluster.processes]
    assert {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}


def test_a_suite_runs_on_a_worker_and_here_only_if_it_fails_there(cluster, project, hip_program, tmp_path):
    cluster.worker("far")
    project.matrix("gfx1100")
    shutil.copy(hip_program, project.root / "program")
    project.write("test.sh", f'echo "${{WHO:-client}}" >> {tmp_path}/runs; ./program plain')
    suites = "{whole: {command: sh test.sh, files: program}, undeclared: {command: sh test.sh}}"
    project.write("kernels/manifest.yaml", f"version: 1\nkernels: [k]\nsuites: {suites}\n")
    assert "2 passed (emulated)" in project.doit("dispatch", "gate", **cluster.env)
    assert sorted((tmp_path / "runs").read_text().split()) == ["client", "far", "far"]


def test_a_suite_runs_on_a_workers_gpu_and_is_recorded(cluster, project, cards, hip_program, tmp_path):
    cluster.worker("card", "--jobs", "0", **cards["gfx1100"].env)
    project.matrix("gfx1100")
    shutil.copy(hip_program, project.root / "program")
    on_card = f'[ "$WHO" = card ] && echo "$HIP_VISIBLE_DEVICES" >> {tmp_path}/runs && exit "$1"'
    project.write("test.sh", f"{on_card}\n./program plain")
    suites = "{good: {command: sh test.sh 0, files: program}, bad: {command: sh test.sh 5, files: program}}"
    project.write("kernels/manifest.yaml", f"version: 1\nkernels: [k]\nsuites: {suites}\n")
    output = project.doit("baseline", ok=False, **cluster.env)
    assert re.search(r"FAILED bad:suite on gfx1100 \(hardware\)\W+it ended with status 5", output)
    assert (tmp_path / "runs").read_text() == "0\n0\n"
    assert [path.name for path in project.root.glob("baselines/*/*.suite.json")] == ["good.suite.json"]


def held_by(name, notes, project, cluster):
    """A gate whose check is running on that worker."""
    (notes / f"hold-{name}").touch()
    (notes / name).unlink(missing_ok=True)
    run = project.start("-m", "doit", "-a", "dispatch", "gate", **cluster.env)
    while not (notes / name).exists():
        assert run.poll() is None, run.communicate()[0]
        time.sleep(0.05)
    return run


@pytest.mark.thorough
def test_killing_a_worker_or_the_scheduler_loses_nothing(own_cluster, project, notes):
    cluster = own_cluster
    victim = cluster.worker("victim")
    run = held_by("victim", notes, project, cluster)
    heir = cluster.worker("heir")
    kill(victim)
    said = run.communicate(timeout=120)[0]
    assert "gate: 1 passed (emulated)" in said
    assert "warning" not in said
    assert {path.name for path in notes.iterdir()} == {"victim", "hold-victim", "heir"}

    run = held_by("heir", notes, project, cluster)
    kill(heir)
    assert re.search(r"(?s)no worker has the emulator.*gate: 1 passed", run.communicate(timeout=120)[0])

    cluster.worker("last")
    project.edit("data/factor.txt", "2", "3")
    run = held_by("last", notes, project, cluster)
    kill(cluster.scheduler)
    assert re.search(r"(?s)scheduler at \S+ is lost.*elements of y are wrong", run.communicate(timeout=120)[0])


def test_a_pass_does_not_count_if_the_reference_answers_otherwise_on_the_worker(cluster, project):
    paced(project).write("kernels/reference.py", "import os\ndef twice(x): return {'y': int(os.environ['FACTOR']) * x}")
    cluster.worker("stale", FACTOR="2")
    said = project.doit("check", ok=False, FACTOR="3", **cluster.env)
    assert "answers otherwise on a worker than here" in said
    assert "elements of y are wrong" in said


@pytest.mark.thorough
def test_a_workers_gpu_checks_tunes_and_times_one_task_at_a_time(cluster, project, cards, tmp_path):
    keys = f"params: {{W: [300, 100]}}\n      inputs: reference.py:made\n      {COST}"
    paced(requiring(project, "hardware", "speed"), "W", keys)
    with open(project.root / "kernels/reference.py", "a") as file:
        file.write(
            "import os, time\ndef made(rng, n):\n"
            "    if 'WHO' in os.environ:\n"
            f"        os.mkdir({str(tmp_path / 'alone')!r}); time.sleep(0.1); os.rmdir({str(tmp_path / 'alone')!r})\n"
            "    return {'x': rng.random(n)}\n"
        )
    manifest = (project.root / "kernels/manifest.yaml").read_text()
    twin = manifest.partition("  k:\n")[2].replace("[300, 100]", "[50]").replace("    bench: {n: 64}\n", "")
    project.write("kernels/manifest.yaml", f"{manifest}  twin:\n    source: k.hip\n    symbol: k\n{twin}")
    worker = cluster.worker("gpu", "--jobs", "0", **cards["gfx1201"].env)
    assert worker.said["gpus"] == [{"name": "hip:0", "target": "gfx1201", "product": "Test card"}]
    assert "3 passed (hardware)" in project.doit("check", **cluster.env)
    assert "the GPU is a worker's" in project.results("check")["gfx1201:k:base.W-100"]["detail"]
    assert "base.W-100 wins" in project.doit("tune", "baseline", **cluster.env)
    assert {row["device"] for row in project.rows("speed")} == {"Test card"}

    project.edit("kernels/src/k.hip", "IDLE(W)", "IDLE(W) IDLE(W)")
    project.doit("speed", ok=False, **cluster.env)
    assert project.results("speed", "speed")["gfx1201:k:base.W-100"]["status"] == "failed"
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0
    project.doit("speed", ok=False, **cluster.env)
    assert project.results("speed", "speed")["gfx1201:k:base.W-100"]["status"] == "blocked"


@pytest.mark.thorough
def test_gpus_of_two_kinds_tune_and_time_at_once(cluster, project, cards, tmp_path):
    paced(project, "W", "params: {W: [300, 100]}\n      inputs: reference.py:made").matrix("gfx1201", "gfx1100")
    (met := tmp_path / "met").mkdir()
    with open(project.root / "kernels/reference.py", "a") as file:
        file.write(MEETING.format(folder=str(met)))
    for arch in ("gfx1201", "gfx1100"):
        cluster.worker(arch, "--jobs", "0", **cards[arch].env)
    said = project.doit("tune", **cluster.env)
    for arch in ("gfx1201", "gfx1100"):
        assert f"{arch}:k: n=64: base.W-100 wins" in said
        (met / arch).unlink()
    project.doit("baseline", **cluster.env)
    assert all((project.root / f"baselines/{arch}/k.speed.json").exists() for arch in ("gfx1201", "gfx1100"))


def test_a_stranger_is_refused_and_nothing_is_exposed_unasked(cluster, project, tmp_path):
    follow("how-to/sharing.md", tmp_path, kinds="sh", heading="Secure the cluster with TLS")
    shutil.copy(f"{cluster.env['HIPKILN_TLS']}/ca.pem", tmp_path / "tls")  # it trusts the scheduler, but is not trusted
    assert "cannot reach the scheduler" in project.doit(
        ok=False, **cluster.env | {"HIPKILN_TLS": str(tmp_path / "tls")}
    )
    assert "set HIPKILN_TLS" in project.doit(ok=False, HIPKILN_CLUSTER=cluster.env["HIPKILN_CLUSTER"])
    assert "is no scheduler's address" in project.doit(ok=False, HIPKILN_CLUSTER="127.0.0.1:port")
    assert "could run code here" in project.cli("scheduler", "0.0.0.0:0", ok=False)
    assert "could run code here" in project.cli("worker", "127.0.0.1:1", "--host", "0.0.0.0", ok=False)


class Relay:
    """Passes bytes between a run and the scheduler, and can cut them off or hold them back."""

    def __init__(self, scheduler):
        self.is_open = threading.Event()
        self.is_open.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, args=(int(scheduler.rpartition(":")[2]),), daemon=True).start()

    def _accept(self, port):
        with suppress(OSError):
            while True:
                pair = self._listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                self._sockets += pair
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError), source:
            while (data := source.recv(1 << 16)) and self.is_open.wait():
                target.sendall(data)

    def cut(self):
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.thorough
def test_a_run_outlasts_a_broken_connection_a_silent_scheduler_and_a_frozen_worker(cluster, monkeypatch, caplog):
    """The limits are cut to seconds. The scheduler's own stay long, as those of `dask scheduler` are."""
    workers = {each.said["addresses"][0]: each for each in (cluster.worker("one"), cluster.worker("two"))}
    relay = Relay(cluster.env["HIPKILN_CLUSTER"])
    link = connection.Connection(relay.address, Settings(cluster.env))

    def find_worker(**keys):
        return link.call(offers.name_emulator(), operator.add, (), 60, **keys)[0]  # the sum is the Host, as a tuple

    relay.cut()
    assert find_worker() in workers

    monkeypatch.setattr(roster, "TIMEOUT", 0.2)
    relay.is_open.clear()
    threading.Timer(1.5, relay.is_open.set).start()
    assert find_worker() in workers
    assert not caplog.messages

    with monkeypatch.context() as patch:
        patch.setattr(roster, "SILENCE", 1)
        relay.is_open.clear()
        with pytest.raises(connection.NoWorker):
            find_worker()
    assert "is lost" in caplog.text
    monkeypatch.setattr(roster, "TIMEOUT", 10)
    relay.is_open.set()
    wait_until(lambda: len(link.list_workers()) == 2)

    frozen = find_worker()
    workers[frozen].send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch, pytest.raises(connection.NoWorker, match="gave no answer in"):
        patch.setattr(connection, "SILENCE", 0.1)
        link.call(offers.name_emulator(), operator.add, (), 0.1, on=frozen)
    monkeypatch.setattr(roster, "SILENCE", 5)
    assert find_worker() == next(address for address in workers if address != frozen)
    link.close()
