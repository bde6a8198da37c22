"""Expressions as trees that another language can evaluate: see docs/export.md.

Python mixes truth values, integers and reals freely, chains comparisons, and lets `or` give an operand. Here each
node has one type, every conversion is a node of its own, and no integer is too long for a JSON reader of doubles.
"""

import ast
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

from hipkiln.errors import KilnError
from hipkiln.spec.expr import Expr

Tree = Any  # a truth value, an integer, a scalar's name, or a list of an operator and its operands
BOOL, INT, REAL = "bool", "int", "real"
COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "floor_div", ast.Mod: "mod"}
_TRUTHS = {*COMPARISONS.values(), "and", "or", "not"}


class Trees:
    """`reals` are the scalars that are not integers."""

    def __init__(self, reals: Iterable[str]) -> None:
        self._reals = frozenset(reals)

    def type_of(self, tree: Tree) -> str:
        if isinstance(tree, list):
            if tree[0] in _TRUTHS:
                return BOOL
            return {"real": REAL, "to_real": REAL, "to_int": INT}.get(tree[0]) or self.type_of(tree[-1])
        return BOOL if isinstance(tree, bool) else REAL if tree in self._reals else INT

    def of(self, item: Expr, wanted: str | None = None) -> Tree:
        """As the type that is wanted, or else as a number of its own type."""
        try:
            return self._as(wanted, item.tree) if wanted else self._numbers([item.tree])[0]
        except OverflowError as error:
            raise KilnError(f"{item.place}: '{item}' cannot be exported: {error}") from None

    def condition(self, item: Expr | None) -> Tree:
        return True if item is None else self.of(item, BOOL)

    def within(self, ranges: Mapping[str, tuple[float | None, float | None]]) -> Tree:
        """Each range includes its start, and not its end."""
        return _joined(
            "and",
            [
                [sign, *self._numbers([ast.Name(name), ast.Constant(limit)])]
                for name, limits in ranges.items()
                for sign, limit in zip((">=", "<"), limits, strict=True)
                if limit is not None
            ],
        )

    def _as(self, wanted: str, node: ast.expr) -> Tree:
        if wanted == BOOL and isinstance(node, ast.BoolOp):
            return _joined("and" if isinstance(node.op, ast.And) else "or", [self._as(BOOL, v) for v in node.values])
        return self._converted(wanted, self._tree(node))

    def _converted(self, wanted: str, tree: Tree) -> Tree:
        if (own := self.type_of(tree)) == wanted:
            return tree
        if wanted == BOOL:
            return bool(tree) if isinstance(tree, int) else ["!=", tree, self._converted(own, 0)]
        if own == BOOL:
            return self._converted(wanted, int(tree) if isinstance(tree, bool) else ["if", tree, 1, 0])
        if wanted == REAL:
            return ["real", float(tree)] if isinstance(tree, int) else ["to_real", tree]
        return ["to_int", tree]

    def _numbers(self, nodes: Sequence[ast.expr], least: str = INT) -> list[Tree]:
        """All integers, or all reals."""
        trees = [self._tree(node) for node in nodes]
        wanted = REAL if REAL in map(self.type_of, trees) else least
        return [self._converted(wanted, tree) for tree in trees]

    def _tree(self, node: ast.expr) -> Tree:
        match node:
            case ast.Name():
                return node.id
            case ast.Constant(value=bool() as truth):
                return truth
            case ast.Constant(value=int() as whole):
                return integer(whole)
            case ast.Constant(value=float() as number) if math.isfinite(number):
                return ["real", number]
            case ast.UnaryOp(op=ast.Not()):
                return ["not", self._as(BOOL, node.operand)]
            case ast.UnaryOp():
                (operand,) = self._numbers([node.operand])
                return operand if isinstance(node.op, ast.UAdd) else self._negated(operand)
            case ast.BinOp():
                operands = self._numbers([node.left, node.right], REAL if isinstance(node.op, ast.Div) else INT)
                return [_ARITHMETIC[type(node.op)], *operands]
            case ast.IfExp():
                return ["if", self._as(BOOL, node.test), *self._numbers([node.body, node.orelse])]
            case ast.BoolOp():
                return self._operand(node)
            case ast.Compare(ops=[ast.In() | ast.NotIn() as op], comparators=[ast.Tuple() as items]):
                found = _joined("or", [["==", *self._numbers([node.left, item])] for item in items.elts])
                return found if isinstance(op, ast.In) else ["not", found]
            case ast.Compare():
                links = zip(node.ops, [node.left, *node.comparators], node.comparators, strict=False)
                return _joined("and", [[COMPARISONS[type(op)], *self._numbers([a, b])] for op, a, b in links])
            case ast.Call(func=ast.Name(id=name)):
                return self._call(name, node.args)
        raise OverflowError(f"{ast.unparse(node)} is no finite number")

    def _negated(self, tree: Tree) -> Tree:
        return -tree if isinstance(tree, int) else ["*", self._converted(self.type_of(tree), -1), tree]

    def _operand(self, node: ast.BoolOp) -> Tree:
        """Python's `a or b` is `a if a else b`."""
        *values, result = self._numbers(node.values)
        for part, value in reversed(list(zip(node.values, values, strict=False))):
            result = [
                "if",
                self._as(BOOL, part),
                *((value, result) if isinstance(node.op, ast.Or) else (result, value)),
            ]
        return result

    def _call(self, name: str, nodes: Sequence[ast.expr]) -> Tree:
        if name == "next_pow2":
            return [name, self._as(INT, nodes[0])]
        first, *others = self._numbers(nodes)
        if name == "aligned":
            return ["==", ["mod", first, *others], self._converted(self.type_of(first), 0)]
        if name == "cdiv" and self.type_of(first) == REAL:
            return self._negated(["floor_div", self._negated(first), *others])
        return reduce(lambda left, right: [name, left, right], others, first)


def integer(value: int) -> Tree:
    if not -(2**63) <= value < 2**63:
        raise OverflowError(f"{value} does not fit in a signed integer of 64 bits")
    return value if abs(value) < 2**53 else ["+", ["*", value >> 32, 2**32], value % 2**32]


def product(factors: Iterable[Tree]) -> Tree:
    factors = list(factors)
    fixed = math.prod(factor for factor in factors if isinstance(factor, int))
    others = [factor for factor in factors if not isinstance(factor, int)]
    return reduce(lambda left, right: ["*", left, right], [*others, *[integer(fixed)] * (fixed != 1 or not others)])


def _joined(operator: str, parts: Sequence[Tree]) -> Tree:
    return [operator, *parts] if len(parts) > 1 else parts[0] if parts else operator == "and"
