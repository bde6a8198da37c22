"""Decide which conditions in an ordered list can be reached, and whether some input meets none.

A test of one scalar against constants (`n >= 64`, `k % 256 == 0`, `aligned(b, 16)`) is decided exactly. Between
two neighbouring constants such tests repeat with the least common multiple of their moduli, so that many values
after each constant stand for all. Any other test is taken to be free to come out either way: that can report a
hole which is not there, but never hides one.
"""

import ast
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from hipkiln.errors import KilnError
from hipkiln.spec.expr import Expr, evaluate

MAX_PERIOD = 1 << 16
MAX_STEPS = 50_000

Number = int | float
# A test's text, or ("not" | "and" | "or", *operands), or a constant
Formula = str | bool | tuple["Formula", ...]


class Domain(NamedTuple):
    low: Number
    high: Number
    real: bool = False


class Verdict(NamedTuple):
    reached: frozenset[int]
    hole: Mapping[str, Number] | None  # values that meet no condition
    undecided: tuple[str, ...]  # the tests that the hole rests on, and that are beyond the proof


@lru_cache(maxsize=4096)
def decide(
    assume: Expr | None, conditions: tuple[Expr | None, ...], domains: tuple[tuple[str, Domain], ...]
) -> Verdict:
    tests: dict[str, ast.expr] = {}
    given, *formulas = (_formula(e.tree, tests) if e else True for e in (assume, *conditions))
    by_scalar: dict[str, dict[str, ast.expr]] = {name: {} for name, _ in domains}
    for text, test in tests.items():
        if subject := _subject(test):
            by_scalar[subject[0]][text] = test
    choices = [found for name, domain in domains if (found := _classes(name, domain, by_scalar[name]))]
    exact = {text for options in choices for text in options[0][1]}
    free = [text for text in tests if text not in exact]
    choices += [[({}, {text: True}), ({}, {text: False})] for text in free]

    reached: set[int] = set()
    hole: Verdict | None = None
    stack: list[tuple[int, dict[str, Number], dict[str, bool]]] = [(0, {}, {})]
    for _ in range(MAX_STEPS):
        if not stack:
            return Verdict(frozenset(reached), hole and hole.hole, hole.undecided if hole else ())
        depth, values, truths = stack.pop()
        if (allowed := _truth(given, truths)) is False:
            continue
        outcomes = ((index, _truth(formula, truths)) for index, formula in enumerate(formulas))
        index, outcome = next((pair for pair in outcomes if pair[1] is not False), (-1, True))
        if allowed is None or outcome is None:
            stack += [(depth + 1, values | v, truths | t) for v, t in reversed(choices[depth])]
        elif index >= 0:
            reached.add(index)
        elif hole is None:
            hole = Verdict(frozenset(), values, tuple(text for text in free if text in truths))
    if None in conditions:
        return Verdict(frozenset(range(conditions.index(None) + 1)), None, ())
    raise KilnError("the conditions are too many to prove that they leave no hole: add an unconditional last variant")


def sample_points(condition: Expr, name: str) -> tuple[list[Number], int]:
    """The constants that the condition compares a scalar with, and the period of its moduli."""
    tests: dict[str, ast.expr] = {}
    _formula(condition.tree, tests)
    return _edges([test for test in tests.values() if (found := _subject(test)) and found[0] == name])


def _formula(node: ast.expr, tests: dict[str, ast.expr]) -> Formula:
    match node:
        case ast.Constant():
            return bool(node.value)
        case ast.BoolOp():
            return (
                "and" if isinstance(node.op, ast.And) else "or",
                *(_formula(v, tests) for v in node.values),
            )
        case ast.UnaryOp(op=ast.Not()):
            return ("not", _formula(node.operand, tests))
        case ast.IfExp():
            test, body, orelse = (_formula(part, tests) for part in (node.test, node.body, node.orelse))
            return ("or", ("and", test, body), ("and", ("not", test), orelse))
        case ast.Compare() if len(node.ops) > 1:
            links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
            return ("and", *(_formula(ast.Compare(a, [op], [b]), tests) for a, op, b in links))
    tests[text := ast.unparse(node)] = node
    return text


def _truth(formula: Formula, truths: Mapping[str, bool]) -> bool | None:
    """None while the answer still depends on a test that has no value yet."""
    if not isinstance(formula, tuple):
        return formula if isinstance(formula, bool) else truths.get(formula)
    parts = [_truth(part, truths) for part in formula[1:]]
    if formula[0] == "not":
        return None if parts[0] is None else not parts[0]
    decider = formula[0] == "or"
    return decider if decider in parts else None if None in parts else not decider


def _subject(test: ast.expr) -> tuple[str, int | None, list[Number]] | None:
    """For a test that can be decided: its scalar, its modulus if it has one, and its constants."""
    match test:
        case ast.Name(id=name):
            return name, None, [0]
        case ast.BinOp(ast.Name(id=name), ast.Mod(), ast.Constant(value=int(modulus))) | ast.Call(
            ast.Name(id="aligned"), [ast.Name(id=name), ast.Constant(value=int(modulus))]
        ) if modulus > 0:
            return name, modulus, []
        case ast.Compare(left, _, [right]):
            term, other = (right, left) if isinstance(left, ast.Constant) else (left, right)
            items = other.elts if isinstance(other, ast.Tuple) else [other]
            constants = [i.value for i in items if isinstance(i, ast.Constant) and isinstance(i.value, Number)]
            inner = _subject(term) if isinstance(term, ast.Name | ast.BinOp) else None
            if inner and len(constants) == len(items):
                return inner[0], inner[1], [] if inner[1] else constants
    return None


def _edges(tests: Sequence[ast.expr]) -> tuple[list[Number], int]:
    subjects = [subject for test in tests if (subject := _subject(test))]
    constants = sorted({constant for _, _, found in subjects for constant in found})
    return constants, math.lcm(*(modulus for _, modulus, _ in subjects if modulus))


def _classes(
    name: str, domain: Domain, tests: Mapping[str, ast.expr]
) -> list[tuple[dict[str, Number], dict[str, bool]]]:
    """One value for each way in which the tests of a scalar can come out together."""
    constants, period = _edges(list(tests.values()))
    if period > (1 if domain.real else MAX_PERIOD):
        tests = {text: test for text, test in tests.items() if _edges([test])[1] == 1}
        period = 1
    found: dict[tuple[bool, ...], Number] = {}
    for value in sorted(set(_points(domain, constants, period)), key=lambda value: (value <= 0, abs(value))):
        if tests and domain.low <= value <= domain.high:
            found.setdefault(tuple(bool(evaluate(test, {name: value})) for test in tests.values()), value)
    return [({name: value}, dict(zip(tests, truths, strict=True))) for truths, value in found.items()]


def _points(domain: Domain, constants: list[Number], period: int) -> Iterator[Number]:
    edges = sorted({0, *constants})
    if domain.real:
        yield from (edges[0] * 2 - 1, edges[-1] * 2 + 1, *edges)
        yield from ((a + b) / 2 for a, b in pairwise(edges))
        return
    yield from range(math.floor(edges[0]) - period, math.floor(edges[0]))
    for edge in edges:
        yield from range(math.floor(edge), math.floor(edge) + period + 1)
