"""Routes, as the generated module spells them. Plain classes, because dataclasses take 10 ms to import."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from pathlib import Path
    from typing import Any, Protocol

    Scalars = Mapping[str, Any]  # a call's scalars by name; a pointer is its address

    class ObjectSource(Protocol):
        """Where a route finds its objects: in a project's build/, or in a wheel. `Router` describes the members."""

        @property
        def build(self) -> Path: ...

        def artifacts(self, arch: str) -> Mapping[str, Any]: ...

        def remedy(self, arch: str) -> str: ...

else:
    Scalars = dict


class NoRoute(LookupError):
    """Nothing serves this kernel, arch and shape. The message lists what exists."""


class Formula:
    """An expression over a call's scalars. The function's parameters name those that it uses."""

    __slots__ = ("function", "names", "text")

    def __init__(self, function: Callable[..., Any], text: str = "") -> None:
        self.function = function
        self.names = function.__code__.co_varnames[: function.__code__.co_argcount]
        self.text = text

    def __call__(self, scalars: Mapping[str, Any]) -> Any:
        return self.function(*map(scalars.__getitem__, self.names))


class _TextFormula(Formula):
    """Expressions with commas between them, whose value is a tuple. They are compiled at their first use."""

    __slots__ = ()

    def __init__(self, text: str) -> None:
        self.text = text

    def __getattr__(self, name: str) -> Any:
        if name not in ("function", "names"):
            raise AttributeError(name)
        from hipkiln.runtime.source import compile_tuple

        super().__init__(compile_tuple(self.text), self.text)
        return getattr(self, name)


def _to_formula(value: object) -> Formula | None:
    """Return the text of a tuple, a function of scalars, or a constant, as a Formula. None stays None."""
    if value is None or isinstance(value, Formula):
        return value
    if isinstance(value, str):
        return _TextFormula(value)
    return Formula(value if callable(value) else lambda: value)


class Launch:
    """One kernel launch. `grid`, `block`, `lds` and `passed` are given as values, text, or functions of scalars."""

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
        self.grid = _to_formula(grid)
        self.block = _to_formula(block)
        self.lds = _to_formula(lds)
        self.passed = _to_formula(passed)  # None: the kernel's arguments, in order


class Buffer:
    """A scratch buffer."""

    __slots__ = ("dtype", "shape")

    def __init__(self, dtype: str, shape: object) -> None:
        self.dtype = dtype
        self.shape = _to_formula(shape)


class Route:
    """One candidate of a kernel on an arch: the launches that do its work, or the Python that stands in."""

    kernel: str
    arch: str
    _source: ObjectSource
    _evidence_levels: Mapping[tuple[str, ...], str]  # by the hashes of the objects that each was recorded for
    tuned: str | None = None  # "device" if the tuner chose it on this product, and "arch" if on another of the arch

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
        is_fallback: bool = True,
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
        self.is_fallback = is_fallback  # whether it may take what an earlier `call` variant declines
        self.values = dict(values or {})  # the facts, defines and params that the arguments' shapes use

    @property
    def files(self) -> list[str]:
        """The name of each launch's object."""
        return [launch.file for launch in self.launches]

    @property
    def path(self) -> Path | None:
        """The object of the first launch. None for a route that calls Python."""
        return self._source.build / self.arch / self.launches[0].file if self.launches else None

    @property
    def symbol(self) -> str | None:
        """The first launch's symbol: as the object spells it once that is built, and until then as declared."""
        if not self.launches:
            return None
        artifact = self._source.artifacts(self.arch).get(self.launches[0].file)
        return str(artifact["symbol"]) if artifact else self.launches[0].symbol

    @property
    def evidence(self) -> str:
        """What baselines/ holds for the objects that are built: none, static, emulated or hardware."""
        level = self._get_evidence_level()
        return "hardware" if level == "admitted" else level

    @property
    def admitted(self) -> bool:
        """Whether a maintainer has admitted the route with the objects that are built."""
        return self._get_evidence_level() == "admitted"

    def verify(self) -> None:
        """Raise KilnError if a file of the route is missing or has changed. Call this before you load `path`."""
        from hipkiln.runtime.objects import read_route_files

        folder = self._source.build / self.arch
        artifacts = self._source.artifacts(self.arch)
        read_route_files(self.variant, self.files, self.constants, folder, artifacts, self._source.remedy(self.arch))

    def _attach(self, kernel: str, arch: str, source: ObjectSource, levels: Mapping[tuple[str, ...], str]) -> None:
        """Set the route's kernel, arch, objects' location and evidence, which the generated `Route(...)` omits."""
        self.kernel = kernel
        self.arch = arch
        self._source = source
        self._evidence_levels = levels

    def _copy_as_tuned(self, tuned_on: str) -> Route:
        """Return a copy whose `tuned` is set. The original still serves the calls that the manifest routes to it."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), tuned=tuned_on)
        return copy

    def _get_evidence_level(self) -> str:
        """Return the level that is recorded for exactly the objects that are built, which may be "admitted"."""
        artifacts = self._source.artifacts(self.arch)
        hashes = tuple(artifacts.get(launch.file, {}).get("sha256") for launch in self.launches)
        return self._evidence_levels.get(hashes, "none")

    def __repr__(self) -> str:
        return f"<Route {self.kernel}:{self.variant} on {self.arch}>"


class Argument:
    """One of a kernel's public arguments. A size in `shape`, or `stride`, is a number, a name or a Formula."""

    __slots__ = ("alias", "default", "direction", "dtype", "name", "optional", "path", "shape", "stride")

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
        path: str = "",
    ) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape  # None for a scalar
        self.direction = direction
        self.stride = stride
        self.optional = optional
        self.alias = alias
        self.default = default
        self.path = path  # for a field of a struct or a vector, such as "p.dims.0"
