"""Routes, as the generated module spells them. Plain classes, because dataclasses take 10 ms to import."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from pathlib import Path
    from typing import Any

    from hipkiln.runtime.library import Library

    Scalars = Mapping[str, Any]  # a call's scalars by name; a pointer is its address
else:
    Scalars = dict


class Formula:
    """An expression over a call's scalars. The function's parameters name those that it uses."""

    __slots__ = ("function", "names", "text")

    def __init__(self, function: Callable[..., Any], text: str = "") -> None:
        self.function = function
        self.names = function.__code__.co_varnames[: function.__code__.co_argcount]
        self.text = text

    def __call__(self, scalars: Mapping[str, Any]) -> Any:
        return self.function(*[scalars[name] for name in self.names])


def _formula(value: object) -> Formula | None:
    return None if value is None else Formula(value if callable(value) else lambda: value)


class Launch:
    """One kernel launch. `grid`, `block`, `lds` and `passed` are given as values, or as functions of scalars."""

    __slots__ = ("block", "file", "grid", "lds", "passed", "symbol")

    def __init__(
        self,
        file: str,
        symbol: str,
        grid: object = None,
        block: object = None,
        lds: object = None,
        passed: object = None,
    ) -> None:
        self.file = file
        self.symbol = symbol  # as the manifest names it, which may be demangled
        self.grid = _formula(grid)
        self.block = _formula(block)
        self.lds = _formula(lds)
        self.passed = _formula(passed)  # None: the kernel's arguments, in order


class Buffer:
    """A scratch buffer."""

    __slots__ = ("dtype", "shape")

    def __init__(self, dtype: str, shape: object) -> None:
        self.dtype = dtype
        self.shape = _formula(shape)


class Route:
    """One candidate of a kernel on an arch: the launches that do its work, or the Python that stands in."""

    kernel: str
    arch: str
    _library: Library
    _levels: Mapping[tuple[str, ...], str]  # of evidence, by the hashes of the objects that it is for
    tuned: str | None = None  # where the tuner chose it: on this `device`, or on another of the `arch`

    def __init__(
        self,
        variant: str,
        *launches: Launch,
        when: Formula | None = None,
        params: Mapping[str, object] | None = None,
        scratch: Mapping[str, Buffer] | None = None,
        zero: tuple[str, ...] = (),
        constants: tuple[str, ...] = (),
        call: str | None = None,
        known_bad: str | None = None,
        values: Mapping[str, object] | None = None,
    ) -> None:
        self.variant = variant
        self.launches = launches
        self.when = when
        self.params = params or {}
        self.scratch = scratch or {}
        self.zero = zero
        self.constants = constants
        self.call = call
        self.known_bad = known_bad
        self.values = dict(values or {})  # the facts, defines and params that the arguments' shapes use

    @property
    def path(self) -> Path | None:
        """The object of the first launch. None for a route that calls Python."""
        return self._library.build / self.arch / self.launches[0].file if self.launches else None

    @property
    def symbol(self) -> str | None:
        """The first launch's symbol: as the object spells it once that is built, and until then as declared."""
        if not self.launches:
            return None
        artifact = self._library.artifacts(self.arch).get(self.launches[0].file)
        return str(artifact["symbol"]) if artifact else self.launches[0].symbol

    @property
    def evidence(self) -> str:
        """What baselines/ holds for the objects that are built: none, static, emulated or hardware."""
        level = self._level()
        return "hardware" if level == "admitted" else level

    @property
    def admitted(self) -> bool:
        return self._level() == "admitted"

    def verify(self) -> None:
        """For those who load `path` themselves. Raises KilnError if one of its files is missing or has changed."""
        from hipkiln.runtime.objects import verified

        library = self._library
        verified(self, library.build / self.arch, library.artifacts(self.arch), library.remedy(self.arch))

    def _level(self) -> str:
        rows = self._library.artifacts(self.arch)
        return self._levels.get(tuple(rows.get(launch.file, {}).get("sha256") for launch in self.launches), "none")

    def __repr__(self) -> str:
        return f"<Route {self.kernel}:{self.variant} on {self.arch}>"


class Argument:
    """One of a kernel's public arguments. A size in `shape`, or `stride`, is a number, a name or a Formula."""

    __slots__ = ("alias", "default", "direction", "dtype", "name", "optional", "shape", "stride")

    def __init__(
        self,
        name: str,
        dtype: str,
        shape: tuple[int | str | Formula, ...] | None = None,
        *,
        direction: str = "in",
        stride: int | str | Formula | None = None,
        optional: bool = False,
        alias: str | None = None,
        default: float | None = None,
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape  # None for a scalar
        self.direction = direction
        self.stride = stride
        self.optional = optional
        self.alias = alias
        self.default = default
