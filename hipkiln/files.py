"""File operations that survive a kill, a full disk and a second process."""

import fcntl
import hashlib
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from hipkiln import interrupts
from hipkiln.layout import BUILD_FOLDER

StrPath = str | Path
Signature = tuple[int, int, int, int]
Seen = dict[str, str | None]  # what `look` gave
TEMP_PREFIX = ".tmp-"
LOCK_FILE = f"{BUILD_FOLDER}/.lock"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(value: object) -> str:
    """A key for anything that JSON can hold."""
    return sha256(json.dumps(value, sort_keys=True).encode())


def read(path: StrPath) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return None


def file_sha256(path: StrPath) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:
            result = hashlib.sha256()
            while block := file.read(1 << 16):
                result.update(block)
            return result.hexdigest()
    except OSError:
        return None


def listing(folder: StrPath) -> list[str]:
    """The names of the files in a folder."""
    try:
        with os.scandir(folder) as entries:
            return sorted(entry.name for entry in entries if entry.is_file())
    except OSError:
        return []


def matching(root: Path, pattern: str) -> list[str]:
    """The files that a glob matches, and those in the folders that it matches."""
    import glob

    matches = [root / match for match in glob.glob(pattern, root_dir=root, recursive=True)]
    paths = {path for match in matches for path in (match, *match.rglob("*")) if path.is_file()}
    return sorted(os.path.relpath(path, root) for path in paths if "__pycache__" not in path.parts)


def look(root: Path, what: str) -> str | None:
    """A hash of a file's content, of a listing (`folder/`) or of a glob's matches (`:pattern`)."""
    if what.startswith(":"):
        return digest(matching(root, what[1:]))
    return digest(listing(f"{root}/{what}")) if what.endswith("/") else file_sha256(f"{root}/{what}")


def signature(path: StrPath) -> Signature | None:
    """Changes whenever the file does. It ends with the ctime, which `touch -r` cannot put back."""
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def write(path: StrPath, data: bytes) -> bool:
    """Replace the file atomically, unless it already holds `data`. Return whether it changed."""
    if read(path) == data:
        return False
    interrupts.hold()
    folder = os.path.dirname(path) or "."
    os.makedirs(folder, exist_ok=True)
    temp = os.path.join(folder, TEMP_PREFIX + os.urandom(8).hex())
    try:
        with open(temp, "xb") as file:
            file.write(data)
        os.replace(temp, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        remove(temp)
    return True


def remove(path: StrPath) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


def write_sealed(path: StrPath, value: object) -> None:
    """Write JSON behind its own hash, so that damage reads as absence and never as other data."""
    body = json.dumps(value, separators=(",", ":")).encode()
    write(path, sha256(body).encode() + b"\n" + body)


def read_sealed(path: StrPath) -> Any:
    seal, _, body = (read(path) or b"").partition(b"\n")
    return json.loads(body) if seal == sha256(body).encode() else None


def lock(path: StrPath, waiting: str) -> IO[bytes]:
    """Hold a lock until the result is closed. The kernel frees it when the process dies. Its holder may remove it."""
    while True:
        file = _locked(path, waiting)
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                return file
        file.close()


def _locked(path: StrPath, waiting: str) -> IO[bytes]:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        file: IO[bytes] = open(path, "ab")  # noqa: SIM115
    except PermissionError:
        if not os.path.exists(path):
            raise
        file = open(path, "rb")  # noqa: SIM115  (another user made it)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print(waiting, file=sys.stderr, flush=True)
        fcntl.flock(file, fcntl.LOCK_EX)
    return file


def lock_project(root: Path) -> IO[bytes]:
    """Whatever writes to a project's build folder holds this."""
    return lock(root / LOCK_FILE, "Waiting for another run in this project")


def user_cache_dir() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("hipkiln")
