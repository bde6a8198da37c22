"""Write the Python source of one function, and compile it so that tracebacks and `inspect.getsource` show its lines.

The manifest's names begin with a letter, and all other names in the source begin with `_`, so the two cannot clash.
Only checked identifiers, numbers and the text of a dispatch module's own formulas go into the source.
"""

import ast
import functools
import itertools
import linecache
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from hipkiln.core.intmath import ceil_log2, next_pow2

# Generated code leaves larger sizes to the interpreter, since Python compares numbers of up to 30 bits much faster.
LARGEST_SIZE = 2**30 - 1
_serial = itertools.count()


class Declined(Exception):
    """Raised inside generated code, for a call that it leaves to the interpreter."""


class FunctionSource:
    """A function that is being written, with the objects that its lines name."""

    def __init__(self, name: str, parameters: Iterable[str], docstring: str) -> None:
        self._name = name
        self._lines = [f"def {name}({', '.join(parameters)}):", f'    """{docstring}"""']
        self._depth = 1
        self._objects: dict[str, Any] = {
            "_Declined": Declined,
            "_Exception": Exception,
            "_int": int,
            "_float": float,
            "_type": type,
            "_min": _get_lesser,
            "_max": _get_greater,
            "_next_pow2": next_pow2,
            "_ceil_log2": ceil_log2,
        }

    def add(self, line: str = "") -> None:
        self._lines.append("    " * self._depth + line if line else "")

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        """Indent the lines of the `with` block under a head such as `if x`."""
        self.add(f"{head}:")
        self._depth += 1
        yield
        self._depth -= 1

    def decline_if(self, *conditions: str) -> None:
        """Add the lines that decline the call if any of the conditions holds."""
        if conditions:
            with self.block(f"if {' or '.join(conditions)}"):
                self.add("raise _Declined")

    def provide(self, name: str, value: object) -> str:
        """Make an object available to the function under a name, and return that name."""
        self._objects[name] = value
        return name

    def compile(self, title: str) -> Callable[..., Any]:
        """Return the function. `title` stands for its file in a traceback."""
        text = "\n".join(self._lines) + "\n"
        file_name = f"<hipkiln {title} #{next(_serial)}>"
        linecache.cache[file_name] = (len(text), None, text.splitlines(keepends=True), file_name)
        defined: dict[str, Callable[..., Any]] = {}
        exec(compile(text, file_name, "exec"), self._objects, defined)
        return defined[self._name]


def spell_expression(text: str) -> str:
    """Return a manifest expression as source that is safe as an operand, and that calls as few functions as it can."""
    tree = _Inliner().visit(ast.parse(text, mode="eval").body)
    return ast.unparse(tree) if isinstance(tree, ast.Name | ast.Constant | ast.Call) else f"({ast.unparse(tree)})"


def spell_condition(text: str) -> str:
    """Return a manifest expression as source that stands alone, as after `if` or `=`."""
    return ast.unparse(_Inliner().visit(ast.parse(text, mode="eval").body))


def spell_whole(text: str, has_integer_names: bool) -> str:
    """Return a manifest expression as an operand that is a whole number. It is converted only if it might not be."""
    nodes = ast.walk(ast.parse(text, mode="eval"))
    has_fraction = any(isinstance(node, ast.Constant) and isinstance(node.value, float) for node in nodes)
    return spell_expression(text) if has_integer_names and not has_fraction else f"_int({spell_condition(text)})"


def split_expressions(text: str) -> list[str]:
    """Return the text of each item of a tuple."""
    tree = ast.parse(text, mode="eval").body
    return [ast.unparse(item) for item in (tree.elts if isinstance(tree, ast.Tuple) else [tree])]


def compile_tuple(text: str) -> Callable[..., Any]:
    """Return a function that evaluates some expressions to a tuple. Its parameters are the names that they use."""
    nodes = list(ast.walk(ast.parse(text, mode="eval")))
    callees = [node.func for node in nodes if isinstance(node, ast.Call)]
    names = sorted({node.id for node in nodes if isinstance(node, ast.Name) and node not in callees})
    source = FunctionSource("evaluate", names, "Return a formula's value.")
    source.add(f"return ({', '.join(map(spell_condition, split_expressions(text)))},)")
    return source.compile("formula")


def spell_scalars(names: Iterable[str]) -> str:
    """Return the source of a dict that holds these variables by name."""
    return "{" + ", ".join(f'"{name}": {name}' for name in names) + "}"


class _Inliner(ast.NodeTransformer):
    """Replaces `aligned` and `cdiv` with their arithmetic, and gives other functions names that no scalar can hide."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        name = ast.unparse(node.func)
        arguments = [self.visit(argument) for argument in node.args]
        if name == "aligned":
            return ast.Compare(ast.BinOp(arguments[0], ast.Mod(), arguments[1]), [ast.Eq()], [ast.Constant(0)])
        if name == "cdiv":
            negated = ast.UnaryOp(ast.USub(), arguments[0])
            return ast.UnaryOp(ast.USub(), ast.BinOp(negated, ast.FloorDiv(), arguments[1]))
        function = ast.Name(f"_{name}")
        if name in ("next_pow2", "ceil_log2"):
            return ast.Call(function, arguments, [])
        first: ast.expr = arguments[0]
        return functools.reduce(lambda left, right: ast.Call(function, [left, right], []), arguments[1:], first)


def _get_lesser(first: float, second: float) -> float:
    """Return what `min` would, in a third of its time."""
    return second if second < first else first


def _get_greater(first: float, second: float) -> float:
    """Return what `max` would, in a third of its time."""
    return second if second > first else first
