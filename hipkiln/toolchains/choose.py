"""Which toolchain builds which arch."""

import os
import shutil
import sys

from hipkiln.errors import KilnError
from hipkiln.toolchains import embedded, hipcc, nvcc
from hipkiln.toolchains.base import CompileError, Toolchain


class NotInstalled(KilnError):
    pass


class Toolchains:
    """Finds each vendor's toolchain when an arch first needs it. `pin` is the matrix's `toolchain`."""

    def __init__(self, pin: str | None, may_install: bool = True) -> None:
        self.choice = os.environ.get("HIPKILN_TOOLCHAIN") or pin
        self._may_install = may_install
        self._found: dict[bool, Toolchain | KilnError] = {}

    def for_vendor(self, is_nvidia: bool) -> Toolchain:
        if is_nvidia not in self._found:
            try:
                self._found[is_nvidia] = self.nvidia() if is_nvidia else self.amd()
            except KilnError as error:
                self._found[is_nvidia] = error
        if isinstance(found := self._found[is_nvidia], KilnError):
            raise found
        return found

    def at_hand(self, is_nvidia: bool) -> Toolchain | None:
        """The vendor's toolchain, if there is one without installing anything."""
        try:
            return (self if is_nvidia in self._found else Toolchains(self.choice, False)).for_vendor(is_nvidia)
        except KilnError:
            return None

    def every(self) -> list[Toolchain]:
        """All that work here, for a worker to offer. A choice narrows those for AMD to that one."""
        choices = [self] if self.choice else [Toolchains(name, self._may_install) for name in ("hipcc", "embedded")]
        found = [*(each.at_hand(False) for each in choices), self.at_hand(True)]
        return [toolchain for toolchain in found if toolchain]

    def nvidia(self) -> Toolchain:
        path = nvcc.find()
        if not path:
            raise KilnError("no nvcc was found: put CUDA's on the PATH, or set CUDA_HOME")
        try:
            return nvcc.load(path)
        except CompileError as error:
            raise KilnError(f"{path} cannot compile a kernel: {error}") from None

    def amd(self) -> Toolchain:
        failures = []
        for path in self._hipccs():
            try:
                return hipcc.load(path)
            except CompileError as error:
                failures.append(f"{path} cannot compile and link a kernel: {error}")
        if self.choice not in (None, "embedded"):
            cause = "\n".join(failures) or "no hipcc was found: put it on the PATH, or set ROCM_PATH"
            raise KilnError(f"{cause}\nHIPKILN_TOOLCHAIN=embedded needs no ROCm; `hipkiln doctor` says more")
        for failure in failures:
            print(f"warning: using the embedded toolchain, because {failure}", file=sys.stderr)
        if not self._may_install and not embedded.is_installed():
            raise NotInstalled("the embedded toolchain is not installed yet: the first `doit` installs it")
        try:
            return embedded.load()
        except CompileError as error:
            raise KilnError(f"{embedded.prefix()} is damaged: delete it and run again\n{error}") from None

    def _hipccs(self) -> list[str]:
        if self.choice in (None, "hipcc"):
            return list(hipcc.candidates())
        if self.choice == "embedded":
            return []
        given = os.path.expanduser(str(self.choice))
        path = hipcc.in_prefix(given) or shutil.which(given)
        if not path:
            raise KilnError(
                f"HIPKILN_TOOLCHAIN is {self.choice!r}: give hipcc, embedded, or the path of a hipcc or its ROCm"
            )
        return [os.path.abspath(path)]
