"""Finds the access paths in one of the user's functions, and follows each from its variable.

An access path is a variable with its attributes and items, such as `cfg.opt["lr"]`. One that starts
from a global, a closure variable or an import is followed at once. One that starts from a local
variable could start from any object, so the builder keeps it for the module `attributes`.
"""

import builtins
import functools
import re
import sys
import types
from collections.abc import Callable, Mapping

from ..._objects.attributes import ABSENT, defaults_of
from ..._objects.classify import Author, author_of_value, is_compiled_function, is_machinery
from ..._objects.source.lines import SourceLine
from ..._objects.storage.holders import Items, Namespace
from ..._signatures.binding import layers
from ..._signatures.leaf_types import LiteralType, ObjectType
from ..._signatures.signature import Signature
from ..bytecode.escape import EscapeAnalysis
from ..bytecode.known_calls import CallKind
from ..bytecode.parser import ParsedCode, imported_name, parse
from ..bytecode.paths import AccessPath, PathEnd
from ..bytecode.values import (
    AsArgument,
    AsCallee,
    Chain,
    ChainStep,
    CodeConstant,
    FinalUse,
    NameScope,
    ScopedName,
    StepKind,
    SymbolicCall,
    SymbolicValue,
)
from ..sources import AccessMode, Source
from .access_paths import follow
from .builder import SKIPPED, GuardBuilder, ImplicitRead
from .known_values import result_matters
from .places import guard_attribute, guard_cell, guard_item

# As in `df.query("a > @limit")`, where a library reads the caller's variable.
_NAME_IN_TEXT = re.compile(r"@(\w+)")


class FunctionVisitor:
    """Visits the user's functions that one build meets. `body` is the one that is being traced."""

    def __init__(self, builder: GuardBuilder, body: object, signature: Signature) -> None:
        """Finds the Python function behind `body`, and those of its arguments that are known."""
        self._builder = builder
        self._passed = signature.structure.names
        self._arguments = _known_arguments(signature)
        self._if_assigned: list[tuple[str, Callable[[], None]]] = []
        wrappers = layers(body)
        functions = [layer for layer in wrappers if isinstance(layer, types.FunctionType)]
        self._function = functions[-1] if functions else None
        # Behind a wrapper such as `jax.jit`, JAX may reuse a cached trace, so the function counts
        # as a helper. Only a bare function or method is `builder.body`.
        if self._function and isinstance(body, types.MethodType) and len(wrappers) == 2:
            builder.body = self._function
            self._arguments |= dict.fromkeys(body.__code__.co_varnames[:1], body.__self__)
        elif len(wrappers) == 1:
            builder.body = self._function

    def visit(self, source: Source, function: types.FunctionType) -> None:
        """Guards a user function's code and defaults, and follows its access paths."""
        builder = self._builder
        if guard_attribute(builder, source, function, "__code__") is not SKIPPED:
            builder.observe(source.then(".__code__"), function.__code__, "its code")
        self._guard_defaults(source, function)
        for enclosing, code in parse(function.__code__):
            if not any(map(builder.assumptions.runs_only_at_call_time, enclosing)):
                arguments = self._arguments if function is builder.body and not enclosing else {}
                visitor = _CodeVisitor(builder, source, function, code, arguments)
                visitor.visit()
                self._if_assigned += visitor.if_assigned
                visitor.if_assigned = []  # This cycle would keep the user's objects alive.

    def _guard_defaults(self, source: Source, function: types.FunctionType) -> None:
        """Guards a function's defaults. For the body, it skips those of passed parameters."""
        builder = self._builder
        is_body = function is self._function and source.path == function.__name__
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name) is not None:
                defaults = guard_attribute(builder, source, function, name)
                if not is_body:
                    builder.add(source.then(f".{name}"), defaults)
                elif isinstance(defaults, dict):
                    builder.watch_whole(source, Items(defaults, f"{source.path}.{name}"))
        if is_body:
            for name, default in defaults_of(function).items():
                if name not in self._passed:
                    builder.add(source._replace(path=name), default)

    def widen_assigned_keys(self) -> None:
        """Guards all of `table` for `table[key]`, once some code is seen to assign `key`."""
        assigned = self._builder.found.code.assigned
        due = [guard_all_keys for name, guard_all_keys in self._if_assigned if name in assigned]
        self._if_assigned = [entry for entry in self._if_assigned if entry[0] not in assigned]
        for guard_all_keys in due:
            guard_all_keys()


def _known_arguments(signature: Signature) -> dict[str, object]:
    """The value of each parameter that holds one Python value or object."""
    structure = signature.structure
    return {
        structure.paths[position]: leaf.value if isinstance(leaf, LiteralType) else leaf.get()
        for position, leaf in zip(structure.leaf_positions, signature.types, strict=True)
        if isinstance(leaf, LiteralType | ObjectType) and structure.ancestry[position][0] < 0
    }


class _CodeVisitor:
    """Visits one code object: `function`'s own, or one that is defined in it.

    `source` is how the function was reached, and `arguments` has its known arguments.
    """

    def __init__(
        self,
        builder: GuardBuilder,
        source: Source,
        function: types.FunctionType,
        code: ParsedCode,
        arguments: Mapping[str, object],
    ) -> None:
        self._builder = builder
        self._source = source
        self._function = function
        self._code = code
        self._analysis = EscapeAnalysis(function, code, arguments)
        self._followed: set[object] = set()
        self.if_assigned: list[tuple[str, Callable[[], None]]] = []
        """For each `table[key]` with a global key, its name and a function that guards all keys."""

    def _line(self, number: int) -> SourceLine:
        return SourceLine(self._function.__code__.co_filename, number)

    def visit(self) -> None:
        """Follows every path that the code reads or assigns, and those named in its strings."""
        code = self._code
        builder = self._builder
        builder.found.code.may_write_in_place |= code.may_write_in_place
        builder.found.code.updates_in_place |= code.updates_in_place
        self._note_implicit_reads()
        for value in code.chains:
            if value.chain and value.uses:
                self._visit_chain(value.chain, value)
        for target, line, is_count in code.stores:
            self._visit_store(target, line, is_count)
        for name, line in code.format_fields():
            builder.note_path(AccessPath.to_attribute(name), self._line(line))
        for text, line in code.texts:
            for name in _NAME_IN_TEXT.findall(text):
                self._follow(ScopedName(NameScope.GLOBAL, name), AccessPath(), line)

    def _note_implicit_reads(self) -> None:
        """Notes whether the code formats or compares values, or may read any attribute."""
        code = self._code
        builder = self._builder
        analysis = self._analysis
        if code.reads_any_attribute or any(map(self._gives_objects_to_compiled_code, code.calls)):
            builder.note_implicit(ImplicitRead.ANY_ATTRIBUTE)
        texts = [call.result for call in code.calls if analysis.kind(call) is CallKind.FORMATS]
        for operation, result, has_constant in code.operations:
            if operation == "format":
                texts.append(result)
                if not analysis.is_only_shown(result):
                    builder.note_implicit(ImplicitRead.FORMATTING)
            elif operation == "CONTAINS_OP":
                builder.note_implicit(ImplicitRead.MEMBERSHIP)
            if operation in ("COMPARE_OP", "CONTAINS_OP") and not has_constant:
                builder.note_implicit(ImplicitRead.COMPARISON)
        used = {text.line for text in texts if not analysis.is_only_shown(text)}
        shown = {text.line for text in texts} - used
        builder.found.code.logging_lines.update(map(self._line, shown))

    def _gives_objects_to_compiled_code(self, call: SymbolicCall) -> bool:
        """Whether the callee is a library's C function, whose arguments no monitor can see."""
        callee = self._analysis.object_of(call.callee)
        is_python = isinstance(callee, type | types.FunctionType | types.MethodType)
        if is_python or all(argument.constant for argument in call.arguments):
            return False
        return is_compiled_function(callee) and author_of_value(callee) is Author.LIBRARY

    def _visit_store(self, target: Chain, line: int, is_count: bool) -> None:
        """Notes an assignment. `is_count` means `n += 1`, whose read of `n` guards it."""
        facts = self._builder.found.code
        name: object
        match target:
            case Chain(ScopedName(_, name) as variable, ()):
                if not is_count:
                    self._follow(variable, AccessPath(mode=AccessMode.ASSIGN), line)
            case Chain(_, (*_, ChainStep(StepKind.ATTRIBUTE, str(name)))):
                if not is_count:
                    path = AccessPath.to_attribute(name, AccessMode.ASSIGN)
                    self._builder.note_path(path, self._line(line))
            case Chain(_, (*_, ChainStep(_, CodeConstant(name)))):
                pass
            case _:
                facts.assigns_any_key |= not is_count
                facts.counts_in_any_key |= is_count
                return
        facts.assigned.add(name)
        if not is_count:
            facts.overwritten.add(name)

    def _visit_chain(self, chain: Chain, value: SymbolicValue) -> None:
        """Follows one chain, such as `cfg.opt["lr"]`, according to how its `value` is used."""
        steps = [
            step if step.is_attribute else ChainStep(step.kind, self._analysis.key_of(step))
            for step in chain.steps
        ]
        path = self._with_end(AccessPath(tuple(steps), self._mode(value)), value)
        self._follow(chain.root, path, value.line)
        for index, step in enumerate(chain.steps):
            variable = step.key.root if isinstance(step.key, Chain) else None
            if variable and variable.is_outer and steps[index].key is not None:
                any_key = (*steps[:index], ChainStep(step.kind, None), *steps[index + 1 :])
                wider = path._replace(steps=any_key)
                guard_all_keys = functools.partial(self._follow, chain.root, wider, value.line)
                self.if_assigned.append((variable.name, guard_all_keys))

    def _mode(self, value: SymbolicValue) -> AccessMode:
        if all(use is FinalUse.STORED_INTO for use in value.uses):
            return AccessMode.SET_ITEM
        is_log = self._analysis.is_only_shown(value) and not self._builder.assumptions.is_stateful
        return AccessMode.LOG if is_log else AccessMode.READ

    def _with_end(self, path: AccessPath, value: SymbolicValue) -> AccessPath:
        """`path` with what the code does to the `value` at its end."""
        match value.uses:
            case [AsCallee(call)]:
                end = PathEnd.CALLED_HARMLESSLY if self._is_harmless(call) else PathEnd.CALLED
                return path._replace(end=end, result=self._analysis.of(call.result))
            case [AsArgument(call)] if self._analysis.kind(call) is CallKind.MEASURES:
                return path._replace(end=PathEnd.LENGTH_ONLY)
        calls = (use.call for use in value.uses if isinstance(use, AsArgument))
        is_inspected = any(self._may_read_any_attribute(call, value) for call in calls)
        return path._replace(end=PathEnd.INSPECTED) if is_inspected else path

    def _may_read_any_attribute(self, call: SymbolicCall, argument: SymbolicValue) -> bool:
        kind = self._analysis.kind(call)
        if kind is CallKind.GETS_ATTRIBUTE:
            return argument is call.arguments[0] and _attribute_name(call) is None
        if kind is not None:
            return kind is CallKind.READS_ANY_ATTRIBUTE
        callee = self._analysis.object_of(call.callee)
        is_known = callee is not ABSENT and not is_machinery(callee)
        return is_known and author_of_value(callee) is Author.LIBRARY

    def _is_harmless(self, call: SymbolicCall) -> bool:
        """Whether the arguments of a known call tell all that it reads. If so, that is noted."""
        builder = self._builder
        kind = self._analysis.kind(call)
        line = self._line(call.result.line)
        first = call.arguments[0] if call.arguments else SymbolicValue()
        if kind is CallKind.GETS_ATTRIBUTE:
            if name := _attribute_name(call):
                chain = first.chain or Chain(None)
                is_constant = all(step.is_attribute for step in chain.steps)
                steps = (*chain.steps, ChainStep(StepKind.ATTRIBUTE, name))
                builder.note_path(AccessPath.to_attribute(name), line)
                if is_constant and isinstance(self._analysis.object_of(first), types.FunctionType):
                    # A function is not otherwise guarded against getting its first attribute.
                    self._follow(chain.root, AccessPath(steps), line.number)
                return True
            # The path of the first argument ends as INSPECTED, if it can be followed to its end.
            is_outer = first.root is not None and first.root.is_outer
            return is_outer and all(
                step.is_attribute for step in (first.chain or Chain(None)).steps
            )
        if kind is CallKind.FORMATS:
            return self._analysis.is_only_shown(call.result)
        if kind is CallKind.PARSES_TIME and first.text in ("now", "today"):
            matters = result_matters(builder, self._analysis.of(call.result))
            builder.found.impurities.note_call(CallKind.READS_CLOCK, line, matters)
        if kind is CallKind.DRAWS_THEN_SEEDS:
            if call.arguments and self._analysis.object_of(first) is not None:
                builder.found.impurities.seeded_lines.add(line)
            return True
        return False

    def _follow(self, root: ScopedName | None, path: AccessPath, number: int) -> None:
        """Guards the variable `root`, which is used on line `number`, and `path` from there."""
        builder = self._builder
        line = self._line(number)
        if root is None or not root.is_outer:
            builder.note_path(path, line)
            return
        # A path is followed once, but a call once for each line: `time.time()` is noted by line.
        mark = root, path, number if path.is_called else 0
        if mark in self._followed:
            return
        self._followed.add(mark)
        path = path.starting_at(self._analysis.value_of(root))
        weak = self._source.weak and root.scope is NameScope.CLOSURE
        function = self._function.__code__.co_qualname
        source = Source(line.spelling_of(root.name), function, line, weak, path.mode_after(0))
        builder.is_in_code = True
        follow(builder, source, self._guard_variable(source, root), path)
        builder.is_in_code = False

    def _guard_variable(self, source: Source, variable: ScopedName) -> object:
        """Guards a global, a closure variable or a builtin, and returns its present value."""
        builder = self._builder
        function = self._function
        name = variable.name
        if variable.scope is NameScope.IMPORT:
            module = sys.modules.get(imported_name(name, function.__globals__), SKIPPED)
            builder.found.is_complete &= module is not SKIPPED
            return module
        if variable.scope is NameScope.CLOSURE and function.__closure__:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return guard_cell(builder, source, cell, function)
        value = guard_item(builder, source, Namespace(function.__globals__, ""), name, function)
        built_in = vars(builtins).get(name, ABSENT)
        if value is not ABSENT or built_in is ABSENT or source.mode is AccessMode.ASSIGN:
            return value
        builder.add(source, value)  # A global may yet come to hide the builtin.
        if author_of_value(built_in) is Author.PYTHON:
            return built_in
        return guard_item(builder, source, Namespace(vars(builtins), ""), name)


def _attribute_name(call: SymbolicCall) -> str | None:
    """The name in `getattr(value, "name")`, if it is a constant."""
    return call.arguments[1].text if len(call.arguments) > 1 else None
