"""Compile one Triton kernel. Its stages are run directly, so Triton's cache is neither read nor written."""

import ast
import difflib
import gc
import os
import re
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import code_generator
from triton.compiler.compiler import ASTSource, make_backend
from triton.compiler.errors import CompilationError
from triton.runtime.jit import JITCallable, JITFunction, get_jit_fn_file_line

from hipkiln.errors import KilnError, suggest
from hipkiln.toolchains.base import LINE_ROOT
from hipkiln.toolchains.triton.loading import Absent, Loader

_NULL_ARGS = 2  # Triton appends pointers to global scratch and to its profiler's
_UNTYPED = {"int": "i32", "float": "fp32", "bytes": "*u8"}
_SETTINGS = ("num_warps", "num_stages", "waves_per_eu", "matrix_instr_nonkdim", "enable_fp_fusion", "maxnreg", "kpack")


class _Driver(Absent):
    """Code that asks Triton for the GPU is told the one that it is compiled for."""

    def __init__(self, target: Any) -> None:
        super().__init__("triton.runtime.driver.active")
        self.get_current_target = lambda: target


class Compilation:
    """`flags` are those of plan/triton.py."""

    def __init__(self, arch: str, source: str, flags: Sequence[str], loader: Loader) -> None:
        self.warnings: list[str] = []
        self._source = self._place = source
        self._loader = loader
        self._options = dict(flag[2:].partition("=")[::2] for flag in flags if flag.startswith("--"))
        self._values = dict(flag[2:].partition("=")[::2] for flag in flags if flag.startswith("-D"))
        chip = arch.partition(":")[0]  # its code runs with any setting of the target's features
        if chip.startswith("sm_"):
            self._target = GPUTarget("cuda", int(chip[3:]), 32)
        else:
            self._target = GPUTarget("hip", chip, 64 if chip.startswith("gfx9") else 32)

    def run(self) -> tuple[bytes, dict[str, int]]:
        triton.runtime.driver.set_active(_Driver(self._target))
        kernel, source = self._kernel(vars(self._loader.run(self._source)))
        triton.knobs.compilation.disable_line_info = "lines" not in self._options
        if "lines" in self._options:
            code_generator.get_jit_fn_file_line = _rooted
        triton.knobs.nvidia.dump_ptxas_log = True  # only it tells of spills
        backend, context = make_backend(self._target), ir.context()
        settings = {name: int(value) for name, value in self._options.items() if name in _SETTINGS}
        options = backend.parse_options(settings)
        ir.load_dialects(context)
        backend.load_dialects(context)
        functions, modules = backend.get_codegen_implementation(options), backend.get_module_map()
        made = source.make_ir(self._target, options, functions, modules, context)
        stages: dict[str, Any] = {}
        metadata = {"target": self._target, **vars(options)}
        backend.add_stages(stages, options, source.language)
        for stage in stages.values():
            made = stage(made, metadata)
        if metadata.get("global_scratch_size") or metadata["profile_scratch_size"] or metadata["tensordesc_meta"]:
            raise KilnError(
                f"{kernel.__name__} needs Triton's global scratch here, as a tensor descriptor does, "
                "and hipkiln has none: use pointers, or rule out this arch with 'requires'"
            )
        if metadata["num_warps"] != settings["num_warps"]:
            raise KilnError(f"{kernel.__name__} specialises its warps, so its block does not follow from num_warps")
        if metadata["name"] != self._options["kernel"]:
            raise KilnError(f"Triton names it {metadata['name']}: give that in 'source', and no `repr` to @triton.jit")
        return made, {"dynamic_lds_bytes": metadata["shared"], "null_args": _NULL_ARGS}

    def describe(self, error: BaseException) -> str:
        """In a compiler's form, at the innermost line of the project that is known."""
        place, text = self._place, ""
        while True:
            if isinstance(error, CompilationError):
                place, text = self._line(error) or place, error.error_message or text
            elif isinstance(error, SyntaxError) and (path := self._loader.local(error.filename or ".")):
                place, text = f"{path}:{error.lineno}", error.msg
            else:
                for frame in traceback.extract_tb(error.__traceback__):
                    if not frame.filename.startswith("/") and self._loader.local(frame.filename):
                        place = f"{frame.filename}:{frame.lineno}"
                text = str(error) if isinstance(error, KilnError) else f"{type(error).__name__}: {error}"
            if not isinstance(error, CompilationError) or not error.__cause__:
                return f"{place}: error: {text or 'Triton cannot compile this'}"
            error = error.__cause__

    def _line(self, error: Any) -> str | None:
        """The error holds its function's text, and not its name."""
        for function in gc.get_objects():
            if issubclass(type(function), JITCallable) and function.src is error.src:
                path, first = get_jit_fn_file_line(function)
                return self._loader.local(path) and f"{path}:{first + getattr(error.node, 'lineno', 1) - 1}"
        return None

    def _kernel(self, members: Mapping[str, Any]) -> tuple[Any, Any]:
        name = self._options["kernel"]
        known = [key for key, value in members.items() if isinstance(value, triton.KernelInterface)]
        if name not in known:
            raise KilnError(f"it has no @triton.jit function '{name}'{suggest(name, known)}")
        kernel, chosen, is_tuned = members[name], dict[str, str](), False
        while not isinstance(kernel, JITFunction):
            configs = getattr(kernel, "configs", ())
            advice = "@triton.autotune is not run: list its values in 'params'"
            chosen |= {key: advice for config in configs for key in config.kwargs}
            advice = "@triton.heuristics needs a call's values: give it in 'defines', with a 'when' that makes it true"
            chosen |= dict.fromkeys(getattr(kernel, "values", ()), advice)
            kernel, is_tuned = kernel.fn, is_tuned or bool(configs)
        self._place = "{}:{}".format(*get_jit_fn_file_line(kernel))
        if kernel.is_gluon():
            raise KilnError(f"{name} is written in Gluon, which hipkiln does not build")
        if is_tuned:
            self.warnings.append(f"{self._place}: warning: @triton.autotune and its hooks give way to 'params'")
        return kernel, self._specialised(kernel, self._constants(kernel, chosen))

    def _constants(self, kernel: Any, chosen: Mapping[str, str]) -> dict[str, Any]:
        for name in self._values.keys() - {*kernel.arg_names, *_SETTINGS}:
            for setting in difflib.get_close_matches(name, _SETTINGS, 1, 0.8):
                raise KilnError(f"'{name}' is no parameter of {kernel.__name__} (did you mean '{setting}'?)")
        found = {}
        for param in kernel.params:
            if param.name in self._values:
                found[param.name] = _constant(self._values[param.name])
            elif param.name in chosen:
                raise KilnError(f"{param.name} has no value, because {chosen[param.name]}")
            elif param.name == "num_warps":
                found[param.name] = int(self._options["num_warps"])
            elif param.is_constexpr and param.has_default:
                found[param.name] = param.default
            elif param.is_constexpr:
                raise KilnError(f"the constexpr {param.name} has no value: give it in 'params' or 'defines'")
        return found

    def _specialised(self, kernel: Any, constants: Mapping[str, Any]) -> Any:
        passed = [item.split(":") for item in self._options["signature"].split(",") if item]
        params = [param for param in kernel.params if param.name not in constants]
        if len(params) != len(passed):
            names = ", ".join(param.name for param in params)
            raise KilnError(
                f"{kernel.__name__} takes {len(params)} arguments ({names}), but 'args' or 'pass' has {len(passed)}"
            )
        types, hints = dict.fromkeys(kernel.arg_names, "constexpr"), {}
        for param, (kind, *facts) in zip(params, passed, strict=True):
            types[param.name] = _type(param, kind)
            hints[param.num,] = [["tt.divisibility", int(fact)] for fact in facts if fact.isdecimal()]
            if "small" in facts and self._target.backend == "hip" and triton.knobs.amd.use_buffer_ops:
                hints[param.num,].append(["tt.pointer_range", 32])
        return ASTSource(kernel, types, constants, hints)


def _rooted(function: Any) -> tuple[str, int]:
    """Triton's line tables would name the folder of a relative path twice."""
    path, line = get_jit_fn_file_line(function)
    return os.path.join(LINE_ROOT, path), line


def _constant(text: str) -> Any:
    value = float(text) if text in ("inf", "-inf", "nan") else ast.literal_eval(text)
    if isinstance(value, str) and value.startswith("tl."):
        if not isinstance(dtype := getattr(tl, value[3:], None), tl.dtype):
            raise KilnError(f"{value} is no element type: write it like tl.float16")
        return dtype
    return None if value == "None" else value


def _type(param: Any, kind: str) -> str:
    if "descriptor" in param.annotation.lower():
        raise KilnError(f"{param.name} is a tensor descriptor, which hipkiln cannot pass: take a pointer and sizes")
    own = re.sub(r"u1$", "i1", param.annotation_type and param.annotation.replace("*k", "*"))
    given = _UNTYPED.get(kind, kind)
    is_free = kind in _UNTYPED and own.startswith(("fp", "bf")) == (kind == "float")
    if own and own != given and not is_free:
        raise KilnError(f"{param.name} is annotated as {own}, but the manifest passes {given}: correct one of them")
    return own or given
