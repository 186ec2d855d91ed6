"""Finds the changes that would have saved most of a slow cell's time.

The time that sampling found gets advice by its stage: eager operations in a loop get `%%tracefn`,
say. The time of repeated compiles gets the best of its owner's fixes. A change is named only if it
would spare a good part of the cell.
"""

import ast
from types import FunctionType

from ..._objects.keys import is_array
from ..._objects.source.call_nodes import nodes_in
from ..._record.jitted import Jitted
from ..._record.option_changes import OptionChange
from ..._record.owners import Durations, Owner, Stage
from ..._record.samples import SampledStack, SampledTime
from ..._record.sampling.arguments import copied_argument
from ..._record.sampling.callees import calls_jax, global_value, nodes_on
from ..._record.seen_arguments import calls_seen, objection_to_jit
from ..._record.syntax import LOOP_STATEMENTS, bound_variables, is_in_a_loop, statements_in
from ..._record.views import CellView, Saving
from .advice import Advice, as_one_line, for_a_long_list
from .fixes import find_fixes, offer

_SMALLEST_SHARE = 0.4
"""A change that saves less of some work would not make it 1.5 times as fast."""
_SMALLEST_SAVING_SECONDS = 0.5
_SMALLEST_REMEDY_SECONDS = 0.1
_OWNERS_SEARCHED = 6
_AS_ONE = "it runs as one program"


def savings_of(view: CellView, cell_seconds: float) -> list[Saving]:
    """The changes that are worth naming for a cell, largest first.

    Advice that would spare much of one owner's time is also added to that owner's `remedies`, where
    `%tracefn why` and `%tracefn fix` find it.
    """
    spared = _spared_overheads(view)
    saved = Durations[str]()
    for (_, advice), seconds in spared.items():
        saved.add(as_one_line(*advice), seconds)
    for (owner, advice), seconds in spared.items():
        is_noticeable = saved[as_one_line(*advice)] >= _SMALLEST_REMEDY_SECONDS
        share = view.shares.get(owner)
        if is_noticeable and share and seconds >= _SMALLEST_SHARE * share.seconds:
            owner.remedies[advice.code] = advice.reason
    for owner, share in view.ranked()[:_OWNERS_SEARCHED]:
        if share.compiles > 1 and share.announced_seconds >= _SMALLEST_SAVING_SECONDS / 2:
            fixes, _ = find_fixes(owner, may_try=False, events=list(share.events))
            # A remedy spares other time than that of compiles.
            for best in [fix for fix in fixes if fix.code not in owner.remedies][:1]:
                all_but_one = share.announced_seconds * (1 - 1 / share.compiles)
                saved.add(as_one_line(best.code, best.reason), all_but_one)
    least = max(_SMALLEST_SAVING_SECONDS, _SMALLEST_SHARE * cell_seconds)
    return [Saving(text, saved[text]) for text in saved.ranked() if saved[text] >= least]


def _spared_overheads(view: CellView) -> Durations[tuple[Owner, Advice]]:
    """The seconds of each owner that each piece of advice for the sampled time would spare."""
    advised = [(time, _advice_for(time)) for time in sorted(view.sampled, key=lambda x: x.seconds)]
    # Advice that compiles a line spares all of its eager work. Of two, the larger one counts.
    compiling = {
        frame.line: advice
        for time, advice in advised
        if advice and time.stage is Stage.DISPATCHING
        for frame in time.stack.frames
    }
    spared = Durations[tuple[Owner, Advice]]()
    for time, advice in advised:
        if advice is None and time.stage is Stage.DISPATCHING:  # As for a backward pass.
            advice = compiling.get(time.stack.innermost.line)
        if advice:
            spared.add((time.owner, advice), time.seconds)
    for owner, share in view.ranked():
        kinds = {cause.kind for event in share.events for cause in event.causes}
        if owner.line in compiling and kinds == {"eager"}:
            spared.add((owner, compiling[owner.line]), share.announced_seconds)
    return spared


def _advice_for(time: SampledTime) -> Advice | None:
    """The advice for some sampled time, by its stage."""
    owner = time.owner
    match time.stage:
        case Stage.DISPATCHING:
            return _for_operations(time.stack)
        case Stage.READING:
            return _for_elements(time.stack)
        case Stage.CONVERTING:
            return Advice("# write `jnp.asarray(np.asarray(…))`", "NumPy converts a list in one go")
        case Stage.CALLING:
            return for_a_long_list(owner) or _for_a_librarys_jit(owner)
        case Stage.COPYING:
            name = copied_argument(owner)
            return Advice(
                f'# give the jit of `{owner.name}` `donate_argnames="{name}"`',
                "XLA then updates it in place, so the array that you pass cannot be used again",
            )
    return None


def _for_operations(stack: SampledStack) -> Advice | None:
    """The advice for eager operations: to compile the outermost function or loop around them."""
    for depth, frame in enumerate(stack.frames):
        advice = _for_a_function(stack, depth) if depth else None
        if advice:
            return advice
        if not stack.is_in_a_run_cell and is_in_a_loop(frame.line, LOOP_STATEMENTS):
            return _for_a_loop(stack)
    return None


def _for_a_function(stack: SampledStack, depth: int) -> Advice | None:
    """The advice to jit the function at `depth` in the stack, or the transformation of it."""
    frame = stack.frames[depth]
    name = frame.code.co_name
    function = frame.namespace.get(name)
    calls = 0
    if type(function) is FunctionType and function.__code__ is frame.code:
        calls = 0 if objection_to_jit(function) else calls_seen(function)
    change = OptionChange(jit=True)
    command = Advice(change.command(name), change.reason())
    if not frame.is_transformed:
        return command if calls > 1 else None
    # `fix` would roll a loop. Without one, most time goes to the transformation itself.
    if calls and any(is_in_a_loop(inner.line) for inner in stack.frames[depth:]):
        return command
    for outer in stack.frames[:depth]:
        for node in nodes_in(outer.line.source):
            match node:
                case ast.Call(_, [ast.Name(first), *_]) if first == name and calls_jax(node, frame):
                    text = ast.unparse(node)
                    code = f"# make `jax.jit({text})` once, and use that for `{text}`"
                    return Advice(code, _AS_ONE)
    return Advice(f"# put `jax.jit` around the transformation of `{name}`", _AS_ONE)


def _for_a_loop(stack: SampledStack) -> Advice:
    """The advice to make the cell a run cell, or in a script to jit the loop's body."""
    line = stack.frames[0].line
    if line.cell is None:
        return Advice("# put the body of the loop under `tracefn.jit`", _AS_ONE)
    has_def = any(isinstance(x, ast.FunctionDef) for x in statements_in(line.source))
    magic = "%%tracefn --run" if has_def else "%%tracefn"
    return Advice(f"# put `{magic}` at the top of the cell", "its loop runs as one program")


def _for_elements(stack: SampledStack) -> Advice:
    """The advice to convert an array to NumPy before a loop that reads its elements."""
    line = stack.innermost.line
    nodes = nodes_on(line)
    indexed = [x.value for x in nodes if isinstance(x, ast.Subscript) and type(x.ctx) is ast.Load]
    iterated = [x.iter for x in nodes if isinstance(x, ast.comprehension)]
    bound = bound_variables(nodes)
    arrays = [x for x in indexed or iterated if is_array(global_value(x, stack.innermost))]
    names = [x.id for x in arrays if isinstance(x, ast.Name) and x.id not in bound]
    reason = "each read of a JAX array's element is an operation and a transfer"
    if not names:
        return Advice(f"# read the array with `np.asarray` before {line.place()}", reason)
    conversions = "; ".join(f"{name} = np.asarray({name})" for name in dict.fromkeys(names))
    return Advice(f"# put `{conversions}` before the loop at {line.place()}", reason)


def _for_a_librarys_jit(owner: Owner) -> Advice | None:
    """The advice to replace `nnx.jit` or its like, which does much work around each call."""
    if not isinstance(owner, Jitted) or owner.options is None or owner.wrapper == "jax.jit":
        return None
    code = offer(owner, OptionChange(jit=True)).code
    return Advice(code, f"tracefn does less around each call than `{owner.wrapper}`")
