"""Write the dispatch package's data modules: one with each arch's routes, and one with the kernels' arguments."""

from collections.abc import Iterable, Iterator, Mapping

from hipkiln.baselines import routing
from hipkiln.baselines.store import Baselines
from hipkiln.codegen.python import (
    LINE_WIDTH,
    GeneratedModule,
    spell_dict,
    spell_literal,
    spell_literals,
    spell_tuple,
    wrap_in_lambda,
)
from hipkiln.plan.model import Candidate, KernelPlan, PlannedLaunch
from hipkiln.spec.expr import Expr
from hipkiln.spec.model import Arg, Kernel


class ArgumentsModule(GeneratedModule):
    """Writes _arguments.py, from which a launch infers dimensions and checks the caller's arrays."""

    def __init__(self) -> None:
        super().__init__("Argument")

    def render(self, kernels: Iterable[Kernel]) -> str:
        """Return the module's text. A kernel that declares no `args` is left out."""
        body = ["ARGUMENTS: dict[str, list[Argument]] = {"]
        for kernel in kernels:
            if kernel.args is not None:
                self._start_kernel(kernel)
                body.append(f"    {spell_literal(kernel.name)}: [")
                body += [f"        {self._spell_argument(arg)}," for arg in kernel.args]
                body.append("    ],")
        body.append("}")
        return self._assemble("Each kernel's public arguments.", body)

    def _spell_argument(self, arg: Arg) -> str:
        """Return an `Argument(...)`, without the keywords that have their default."""
        parts = [spell_literal(arg.name), spell_literal(arg.dtype)]
        if arg.shape is not None:
            parts.append(spell_tuple(map(self._spell_array_size, arg.shape)))
        if arg.stride:
            parts.append(f"stride={self._spell_array_size(arg.stride)}")
        if arg.direction != "in":
            parts.append(f"direction={spell_literal(arg.direction)}")
        if arg.optional:
            parts.append("optional=True")
        if arg.alias:
            parts.append(f"alias={spell_literal(arg.alias)}")
        if arg.default is not None:
            parts.append(f"default={spell_literal(arg.default)}")
        if arg.path:
            parts.append(f"path={spell_literal('.'.join(arg.path))}")
        return f"Argument({', '.join(parts)})"

    def _spell_array_size(self, size: Expr) -> str:
        """Return a size as a number if it is constant, as text if it is one name, and otherwise as a `Formula`."""
        if not size.names:
            return spell_literal(int(size.constant))
        if size.text in size.names:
            return spell_literal(size.text)
        self._classes.add("Formula")
        return self._spell_formula(size)


class ArchModule(GeneratedModule):
    """Writes one arch's module, such as _gfx1201.py: each kernel's routes, and the function that selects among them."""

    def __init__(
        self, arch: str, kernel_plans: Iterable[KernelPlan], baselines: Baselines | None, version: int
    ) -> None:
        super().__init__("Formula", "Route", "Scalars", version=version)
        self._arch = arch
        self._plans = sorted(kernel_plans, key=lambda plan: plan.kernel.name)
        self._baselines = baselines

    def render(self) -> str:
        """Return the module's text. Without baselines, it has neither tuned routes nor evidence."""
        body = []
        routes, selectors, conditions, assumptions, excluded = {}, {}, {}, {}, {}
        for plan in self._plans:
            name = plan.kernel.name
            if plan.excluded:
                excluded[name] = spell_literal(plan.excluded)
                continue
            self._start_kernel(plan.kernel)
            body += [*self._write_routes(plan), "", "", *self._write_selector(plan), "", ""]
            routes[name] = f"_{name}_routes"
            selectors[name] = f"_{name}_select"
            texts = {route.name: route.condition.text if route.condition else "" for route in plan.routes}
            conditions[name] = spell_dict({route: spell_literal(text) for route, text in texts.items()})
            if plan.assume:
                assumptions[name] = spell_tuple(map(self._spell_formula, plan.assume.split_clauses()))
        body += _write_table("ROUTES: dict[str, dict[str, Route]]", routes)
        body += _write_table("SELECTORS: dict[str, object]", selectors)
        if self._version > 1:
            body += _write_table("CONDITIONS: dict[str, dict[str, str]]", conditions)
        body += _write_table("ASSUMPTIONS: dict[str, tuple[Formula, ...]]", assumptions)
        body += _write_table("EXCLUDED: dict[str, str]", excluded)
        if self._baselines:
            body += self._write_winners(self._baselines)
            body += self._write_evidence(self._baselines)
        return self._assemble(f"The routes on {self._arch}.", body)

    def _write_winners(self, baselines: Baselines) -> list[str]:
        """Return the lines of TUNED, which gives the tuner's winners by kernel and device. It is omitted if empty."""
        rows = []
        for plan in self._plans:
            winners = routing.find_winners(baselines, plan)
            if not winners:
                continue
            rows.append(f"    {spell_literal(plan.kernel.name)}: {{")
            for device, device_winners in winners.items():
                rows.append(f"        {spell_literals(device)}: [")
                for candidate, ranges in device_winners:
                    limits = spell_dict({scalar: spell_literals(bounds) for scalar, bounds in ranges.items()})
                    rows.append(f"            ({spell_literal(candidate)}, {limits}),")
                rows.append("        ],")
            rows.append("    },")
        if not rows:
            return []
        self._classes.add("Winners")
        comment = "# The tuner's winners come first. A range includes its start, and not its end."
        return ["", comment, "TUNED: dict[str, Winners] = {", *rows, "}"]

    def _write_evidence(self, baselines: Baselines) -> list[str]:
        """Return the lines of EVIDENCE, which gives each candidate's level of evidence. It is omitted if empty."""
        rows = []
        for plan in self._plans:
            for candidate, levels in sorted(routing.find_evidence_levels(baselines, plan).items()):
                items = [f"{spell_literals(hashes)}: {spell_literal(level)}" for hashes, level in levels.items()]
                rows.append(f"    {spell_literals([plan.kernel.name, candidate])}: {{{', '.join(items)}}},")
        if not rows:
            return []
        comment = "# What baselines/ holds, by the hashes of the objects that it is for."
        return ["", comment, "EVIDENCE: dict[tuple[str, str], dict[tuple[str, ...], str]] = {", *rows, "}"]

    def _write_routes(self, plan: KernelPlan) -> Iterator[str]:
        """Yield the lines of a kernel's dict of routes. It has every candidate, since a caller may name any."""
        yield f"_{plan.kernel.name}_routes = {{"
        for candidate in plan.candidates:
            head = f"    {spell_literal(candidate.name)}: Route("
            arguments = list(self._spell_route_arguments(plan, candidate))
            one_line = f"{head}{', '.join(arguments)}),"
            if len(one_line) <= LINE_WIDTH:
                yield one_line
            else:
                yield head
                yield from (f"        {argument}," for argument in arguments)
                yield "    ),"
        yield "}"

    def _spell_route_arguments(self, plan: KernelPlan, candidate: Candidate) -> Iterator[str]:
        """Yield the arguments of a candidate's `Route(...)`, without those that have their default."""
        variant = candidate.variant
        yield spell_literal(candidate.name)
        yield from map(self._spell_launch, candidate.launches)
        if candidate.when:
            yield f"when={self._spell_formula(candidate.when)}"
        if candidate.params:
            yield f"params={spell_dict({name: spell_literal(value) for name, value in candidate.params.items()})}"
        needed = self._list_needed_values(plan.kernel, candidate)
        if needed:
            known = {**plan.arch.facts, **candidate.values}
            yield f"values={spell_dict({name: spell_literal(known[name]) for name in needed})}"
        if candidate.scratch:
            yield f"scratch={spell_dict({buffer.name: self._spell_buffer(buffer) for buffer in candidate.scratch})}"
        if not candidate.may_be_routed and not variant.known_bad:
            earlier = plan.candidates[: plan.candidates.index(candidate)]
            if any(each.variant.call for each in earlier):
                yield "is_fallback=False"
        if variant.zero:
            yield f"zero={spell_literals(variant.zero)}"
        if candidate.constants:
            yield f"constants={spell_literals(candidate.constants)}"
        if variant.call:
            yield f"call={spell_literal(str(variant.call))}"
        if variant.known_bad:
            yield f"known_bad={spell_literal(str(variant.known_bad))}"

    def _list_needed_values(self, kernel: Kernel, candidate: Candidate) -> list[str]:
        """Return the compile-time names whose values a launch needs: for array shapes, or to pass to a `call`."""
        in_shapes = {name for arg in kernel.args or () for size in arg.sizes for name in size.names}
        needed = in_shapes.difference(self._scalars, ["cu_count"])
        if candidate.variant.call:
            needed.update(kernel.values)
        return sorted(needed)

    def _spell_buffer(self, buffer: Arg) -> str:
        """Return a `Buffer(...)` with the type and shape of a scratch buffer."""
        self._classes.add("Buffer")
        return f"Buffer({spell_literal(buffer.dtype)}, {self._spell_sizes(buffer.shape or ())})"

    def _spell_launch(self, launch: PlannedLaunch) -> str:
        """Return a `Launch(...)` with an object's file and symbol, and whatever sizes the manifest gives."""
        self._classes.add("Launch")
        parts = [spell_literal(launch.file), spell_literal(launch.step.symbol)]
        if launch.grid:
            parts.append(f"grid={self._spell_sizes(launch.grid)}")
        if launch.block:
            parts.append(f"block={self._spell_sizes(launch.block)}")
        if launch.lds and launch.lds.names and self._version > 1:  # a launch writes its text out
            parts.append(f"lds={self._spell_formula(launch.lds)}")
        elif launch.lds:
            parts.append(f"lds={wrap_in_lambda(self._spell_expression(launch.lds), [launch.lds])}")
        if launch.passed is not None:
            parts.append(f"passed={self._spell_sizes(launch.passed)}")
        return f"Launch({', '.join(parts)})"

    def _write_selector(self, plan: KernelPlan) -> Iterator[str]:
        """Yield the lines of the function that returns the first route whose condition a call's scalars meet.

        A caller must give each scalar that a route tests. A scalar that only `assume` tests is checked if it is given.
        """
        name = plan.kernel.name
        required = {scalar for route in plan.routes if route.condition for scalar in route.condition.names}
        assumptions = plan.assume.split_clauses() if plan.assume else []
        yield f"def _{name}_select(_given: Scalars) -> Route | None:"
        for scalar in sorted(required.union(*(clause.names for clause in assumptions))):
            lookup = f'_given["{scalar}"]' if scalar in required else f'_given.get("{scalar}")'
            yield f"    {scalar} = {lookup}"
        for clause in assumptions:
            tests = [f"{scalar} is not None" for scalar in sorted(clause.names - required)]
            tests.append(f"not ({self._spell_expression(clause)})")
            yield f"    if {' and '.join(tests)}:"
            yield "        return None"
        for route in plan.routes:
            statement = f"return _{name}_routes[{spell_literal(route.name)}]"
            if route.condition is None:
                yield f"    {statement}"
                return
            yield f"    if {self._spell_expression(route.condition)}:"
            yield f"        {statement}"
        yield "    return None"


def _write_table(target: str, rows: Mapping[str, str]) -> list[str]:
    """Return the lines that assign a dict to the target, with one line for each kernel."""
    if not rows:
        return [f"{target} = {{}}"]
    return [f"{target} = {{", *(f"    {spell_literal(name)}: {value}," for name, value in rows.items()), "}"]
