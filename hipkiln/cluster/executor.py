"""The executor of a run with a cluster: it packs a task's files, asks a worker, and verifies what comes back."""

import glob
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from hipkiln.build import records
from hipkiln.build.compiler import Compiler
from hipkiln.build.records import CompiledObject
from hipkiln.checks.correctness.answers import Answers
from hipkiln.cluster import offers, worker
from hipkiln.cluster.connection import Connection, NoWorker
from hipkiln.cluster.messages import Blobs, CheckTask, CompileTask, Host, ProjectFiles, Reply, SuiteTask, TimingTask
from hipkiln.core import files
from hipkiln.core.paths import BUILD_FOLDER, KERNEL_FOLDER, RECORDED_FOLDER
from hipkiln.core.processes import WorkerFailed
from hipkiln.core.settings import Settings
from hipkiln.errors import Blocked
from hipkiln.execution.executor import CheckFunction, Executor, GpuLease
from hipkiln.execution.gpus import Gpu
from hipkiln.execution.jobs import CheckJob, CheckOutcome, TimedLaunch
from hipkiln.execution.suites import SuiteJob, SuiteOutcome
from hipkiln.results.model import Status
from hipkiln.toolchains.base import CompileJob

T = TypeVar("T")
Task = TypeVar("Task", CheckTask, TimingTask)
_OTHER_ANSWERS = "the project's Python answers otherwise on a worker than here"
_MOST_SUITE_BYTES = 256 << 20  # of files that are sent for one
_SOURCES = (".hip", ".cu", ".h", ".hpp", ".cuh", ".j2")  # a reference seldom reads these, so they go only if it does


class ClusterExecutor:
    """Whatever no worker can do, `local` does."""

    def __init__(self, address: str, root: Path, settings: Settings, local: Executor) -> None:
        self.connection = Connection(address, settings)
        self._root = root
        self._settings = settings
        self._local = local
        self._sender = _TaskSender(self.connection, root)
        self._answers = Answers(root, local)

    def find_gpus(self) -> list[Gpu]:
        """Return the cluster's kinds of GPU before this machine's own, unless HIPKILN_DEVICE has chosen one."""
        own = self._local.find_gpus()
        if self._settings.device:
            return own
        offered = {offer for of_worker in self.connection.list_workers().values() for offer in of_worker}
        return [*offers.list_gpus(offered), *own]

    def compile(self, compiler: Compiler, job: CompileJob, use_cache: bool) -> CompiledObject:
        """Compile on a worker. A compile that fails there is repeated here, so that its message is this machine's."""
        return self._compile_remotely(compiler, job, use_cache) or self._local.compile(compiler, job, use_cache)

    def check(self, function: CheckFunction, jobs: Sequence[CheckJob], gpu: Gpu | None) -> list[CheckOutcome]:
        """Check on a worker, unless the GPU is this machine's. Raises Blocked if the GPU's worker has gone."""
        if gpu and not gpu.is_remote:
            return self._local.check(function, jobs, gpu)
        objects = self._sender.pack(job.paths for job in jobs)
        remote_jobs = [job._replace(wants_sketches=True) for job in jobs]
        task = CheckTask(objects, self._settings.check_timeout, function, remote_jobs)
        if gpu:
            confirmed = self._confirm(jobs, _unpack(self._sender.send_to_gpu(gpu, None, worker.check, task)))
            if not confirmed:
                remedy = "give the worker the same files and variables, and take all random numbers from `rng`"
                raise Blocked(f"{_OTHER_ANSWERS}: {remedy}")
            return confirmed
        try:
            reply = self._sender.send(offers.name_emulator(), worker.check, task)
        except NoWorker:
            self.connection.warn_once("no worker has the emulator, so this machine runs it")
        else:
            # Anything else may be the worker's own fault: it can lack a module that the reference imports, or memory.
            if not reply.error and all(each.is_verdict and each.status != Status.BLOCKED for each in reply.value):
                if confirmed := self._confirm(jobs, reply.value):
                    return confirmed
                self.connection.warn_once(f"{_OTHER_ANSWERS}, so this machine checks {jobs[0].content.code.kernel}")
        return self._local.check(function, jobs, gpu)

    def run_suite(self, job: SuiteJob, gpu: Gpu | None) -> SuiteOutcome:
        """Run a suite on a worker, unless the GPU is this machine's. Raises Blocked if the GPU's worker cannot.

        One that does not pass on a worker's emulator runs again here, since the worker may lack what it needs.
        """
        if gpu and gpu.is_remote:
            return _unpack(self._send_suite(offers.name_gpu(gpu.kind), job, waits=True))  # type: ignore[no-any-return]
        if not gpu:
            with suppress(Blocked):
                outcome: SuiteOutcome | None = self._send_suite(offers.name_emulator(), job, waits=False).value
                if outcome and outcome.report and outcome.report.ok:
                    return outcome
        return self._local.run_suite(job, gpu)

    def call_here(self, function: Callable[..., T], *arguments: object) -> T:
        return self._local.call_here(function, *arguments)

    def emulate_here(self, function: Callable[..., T], *arguments: object) -> T:
        return self._local.emulate_here(function, *arguments)

    @contextmanager
    def reserve(self, gpu: Gpu) -> Iterator[GpuLease]:
        if gpu.is_remote:
            yield _RemoteLease(self._sender, gpu, self._settings.check_timeout)
        else:
            with self._local.reserve(gpu) as lease:
                yield lease

    def close(self) -> None:
        self.connection.close()

    def _send_suite(self, offer: str, job: SuiteJob, waits: bool) -> Reply:
        """Run a suite on a worker that has the offer. Raises Blocked if none can."""
        stats = {path: (self._root / path).stat() for path in job.inputs if not path.startswith(("/", "../"))}
        if sum(stat.st_size for stat in stats.values()) > _MOST_SUITE_BYTES:
            raise Blocked(f"a worker is sent at most {_MOST_SUITE_BYTES >> 20} MB of a suite's files")
        contents = {path: (files.read(self._root / path) or b"", stat.st_mode & 0o777) for path, stat in stats.items()}
        task = SuiteTask(self.connection.run_id, job, contents)
        try:
            reply = self.connection.call(offer, worker.run_suite, task, job.worker_timeout, waits=waits)
        except NoWorker as error:
            raise Blocked(f"its worker has gone: {error}") from None
        if reply.lacking:
            raise Blocked(f"the worker has another {reply.lacking[0]}, or none")
        return reply

    def _confirm(self, jobs: Sequence[CheckJob], outcomes: Sequence[CheckOutcome]) -> list[CheckOutcome]:
        """Return a worker's outcomes, up to the first for which the project's Python answers otherwise here.

        The worker has its own variables, libraries and files outside the project, and the reference may use any.
        """
        confirmed = []
        for job, outcome in zip(jobs, outcomes, strict=False):
            own = self._answers.summarize_cases(job, outcome.answers)
            if own is None or not all(own[case].sketch.is_close(outcome.sketches[case]) for case in outcome.answers):
                break
            if outcome.compared and self._answers.compare_again(job, outcome.compared) is None:
                break
            confirmed.append(outcome._replace(answers={case: each.digest for case, each in own.items()}))
        return confirmed

    def _compile_remotely(self, compiler: Compiler, job: CompileJob, use_cache: bool) -> CompiledObject | None:
        """Return a worker's object, or None if no worker can compile the job or its answer is not of this very job."""
        toolchain = compiler.toolchain
        paths = [path for path in records.predict_inputs(toolchain, job) if not os.path.isabs(path)]
        sources = {path: files.read(job.root / path) or b"" for path in paths}
        task = CompileTask(self.connection.run_id, toolchain.identity, job, sources, use_cache)
        try:
            reply = self.connection.call(
                offers.name_toolchain(toolchain.identity), worker.compile, task, self._settings.check_timeout
            )
        except NoWorker:
            warning = f"no worker has this machine's {toolchain.name} ({toolchain.version}), so it compiles here"
            self.connection.warn_once(warning)
            return None
        if reply is None:  # the compile failed there
            return None
        # As with an entry of the cache, every file that the worker's compiler read must be the same here.
        record = reply.built.record
        compiler.tracker.add_system_headers(reply.system_headers)
        if record.request != compiler.make_request(job) or files.sha256(reply.built.data) != record.sha256:
            return None
        if reason := compiler.tracker.stale_reason(record.inputs):
            self.connection.warn_once(
                f"{job.source} is compiled here, since a worker saw other files: {reason}", kind="other files"
            )
            return None
        return reply.built


class _TaskSender:
    """Sends checks and timings with the project's files: kernels/, and whatever else its Python looks for."""

    def __init__(self, connection: Connection, root: Path) -> None:
        self._connection = connection
        self._root = root
        self._lock = threading.Lock()
        self._tree: Mapping[str, str] | None = None
        self._contents: dict[str, bytes] = {}  # of the tree's files, by hash

    def pack(self, all_paths: Iterable[Mapping[str, str]]) -> ProjectFiles:
        """Return a task's files, with the objects at these paths, which are given by hash."""
        blobs: Blobs = {sha256: files.read(path) or b"" for paths in all_paths for sha256, path in paths.items()}
        return ProjectFiles(self._connection.run_id, {}, blobs)

    def send(
        self,
        offer: str,
        function: Callable[[Task, Host], Reply],
        task: Task,
        on: str | None = None,
        waits: bool = False,
    ) -> Reply:
        """Send the task until the worker has had every file that it needs. Raises NoWorker."""
        blobs = task.files.blobs
        while True:
            tree = self._get_tree()
            complete = task._replace(files=task.files._replace(tree=tree, blobs=blobs))
            reply = self._connection.call(offer, function, complete, task.most_seconds, on, waits)
            if reply.lacking:
                blobs = {**blobs, **{sha256: self._contents[sha256] for sha256 in reply.lacking}}
                continue
            looked_for = set(reply.opened) - {".", KERNEL_FOLDER}
            unsent = {file for path in looked_for for file in self._list_inputs(path)} - tree.keys()
            with self._lock:
                if not self._add_to_tree(unsent):
                    return reply

    def send_to_gpu(
        self, gpu: Gpu, preferred: str | None, function: Callable[[Task, Host], Reply], task: Task
    ) -> Reply:
        """Send the task to the preferred worker if it is still there, or else to any with this kind of GPU."""
        for on in dict.fromkeys([preferred, None]):
            try:
                return self.send(offers.name_gpu(gpu.kind), function, task, on, waits=on is None)
            except NoWorker as error:
                reason = error
        raise Blocked(f"the worker with the {gpu.target} has gone: {reason}")

    def _get_tree(self) -> Mapping[str, str]:
        with self._lock:
            if self._tree is None:
                paths = [path for path in self._list_inputs(KERNEL_FOLDER) if not path.startswith(RECORDED_FOLDER)]
                self._add_to_tree(path for path in paths if not path.endswith(_SOURCES))
            return self._tree or {}

    def _add_to_tree(self, paths: Iterable[str]) -> bool:
        """Add the files that can be read, and return whether there were any."""
        hashes = {}
        for path in paths:
            data = files.read(self._root / path)
            if data is not None:
                hashes[path] = files.sha256(data)
                self._contents[hashes[path]] = data
        self._tree = {**(self._tree or {}), **hashes}
        return bool(hashes)

    def _list_inputs(self, path: str) -> list[str]:
        """Return the file, or the folder's files. Nothing under build/ is an input."""
        return [] if path.partition("/")[0] == BUILD_FOLDER else files.glob_files(self._root, glob.escape(path))


class _RemoteLease:
    """Keeps its samples on one card for as long as that is there. The worker locks the card for each call."""

    def __init__(self, sender: _TaskSender, gpu: Gpu, timeout: int) -> None:
        self.folder = Path(os.urandom(8).hex())  # only a name for the worker's
        self.timeout = timeout
        self._sender = sender
        self._gpu = gpu
        self._worker: str | None = None

    def prepare(self, launches: Iterable[TimedLaunch], root: Path | None = None) -> None:
        """Do nothing: whichever worker takes a call makes its inputs."""

    def call(self, function: Callable[..., T], launches: Iterable[TimedLaunch], *arguments: object) -> T:
        launches = list(launches)
        objects = self._sender.pack(launch.paths for launch in launches)
        workloads = {launch.workload.digest: launch.workload for launch in launches if launch.workload.inputs}
        carried = {str(path): files.read(path) or b"" for path in arguments if isinstance(path, Path)}
        task = TimingTask(
            objects, self.timeout, self.folder.name, list(workloads.values()), function, arguments, carried
        )
        reply = self._sender.send_to_gpu(self._gpu, self._worker, worker.time, task)
        self._worker = reply.worker
        for path, data in reply.carried.items():
            files.write(path, data)
        return _unpack(reply)  # type: ignore[no-any-return]


def _unpack(reply: Reply) -> Any:
    if reply.error:
        raise WorkerFailed(reply.error)
    return reply.value
