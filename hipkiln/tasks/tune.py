"""The `tune` task."""

from hipkiln.build import dispatch
from hipkiln.errors import KilnError
from hipkiln.layout import BASELINE_FOLDER, DISPATCH_FOLDER
from hipkiln.tasks.check import Checking
from hipkiln.tasks.reporter import say
from hipkiln.tasks.selection import Goal
from hipkiln.tuning import tuner


def tune(checking: Checking, goal: Goal) -> None:
    compilation, checker = checking.compilation, checking.checker
    if not (archs := [arch for arch in compilation.archs(goal) if checker.gpu(arch)]):
        found = "; ".join(gpu.imitation or f"{gpu.name} is {gpu.target}" for gpu in checker.gpus) or "none was found"
        raise KilnError(f"tuning needs a GPU of {goal.arch or 'an arch in the matrix'}: {found}")
    for arch in archs:
        if refusal := compilation.refusal(arch):
            raise KilnError(refusal)
        compilation.record(goal._replace(arch=arch.name))
        compilation.report(goal._replace(arch=arch.name))
    cells = [cell for cell in checking.cells(goal) if cell.arch in archs and len(tuner.contenders(cell)) > 1]
    tuned, faults = 0, []
    for cell in cells:
        name, gpu = f"{cell.arch.name}:{cell.kernel.name}", checker.gpu(cell.arch)
        assert gpu
        if not cell.kernel.bench:
            say(f"{name} is not tuned: it has no 'bench'")
            continue
        say(f".  tune:{name} on {gpu.product}")
        try:
            for line in (work := tuner.Tuner(checking.builder, checker, cell, gpu, checking.always)).run():
                say(f"  {line}")
                dispatch.write(checking.project)
            faults += [f"{name} has no sound candidate at {shape}" for shape in work.hopeless]
            tuned += 1
        except KilnError as error:
            faults.append(str(error))
    dispatch.write(checking.project)
    if faults:
        raise KilnError("\n".join(faults))
    if not tuned and goal.kernel:
        raise KilnError(
            "there is nothing to tune: it needs 'bench', and 'params' or a second variant that may be routed"
        )
    advice = f". Record the new routes with `doit baseline`, and commit {BASELINE_FOLDER}/ and {DISPATCH_FOLDER}/"
    say(f"{goal.name}: {tuned} kernel{'s' * (tuned > 1)} tuned{advice}" if tuned else f"{goal.name}: nothing to tune")
