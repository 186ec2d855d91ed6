"""The full path of a call once its cache entry is known: every mode, and all the accounts."""

import contextlib
from typing import Any

import jax

from .._base.jax_settings import flags
from .._base.modes import modes, using
from .._diagnostics.compile_recorder import Accounts
from .._diagnostics.event_log import Request
from .._execution.compiles import enters_executable, listen
from .._execution.donation import note_donation
from .._execution.plans import Plan
from .._execution.recording import record
from .._execution.replay import call_scope, record_compiled, replay
from .._execution.runner import Runner
from .._signatures.calls import Call
from .._state.frames import is_staged
from .signature_traces import Entry


class Execution:
    def __init__(self, entry: Entry, call: Call) -> None:
        self.entry, self.call = entry, call
        definition = entry.definition
        self._nested = modes.frame is not None
        self._staged = self._nested or is_staged()
        self._traced = self._staged or any(isinstance(x, jax.core.Tracer) for x in call.leaves)
        self._traced = self._traced or entry.closes_over_tracers
        self._compiled = definition.switch.compiled and not definition.checks_numerics
        self.runner: Runner
        self.plan: Plan
        # A log would show the bucket's sizes, and `jax_debug_nans` would trip over the padding.
        may_pad = self._compiled and not (modes.recorders or flags.jax_debug_nans)
        self.runner, self.plan = entry.plan_for(call, self._traced, may_pad)

    @property
    def uses_executable(self) -> bool:
        return self._compiled and not self._traced

    def run(self) -> Any:
        call, definition = self.call, self.entry.definition
        with using(check_numerics=True) if definition.checks_numerics else contextlib.nullcontext():
            return self.runner.run(
                self.plan, self._enter, call.leaves, call.flax_variables, self.uses_executable
            )

    def note_request(self) -> None:
        """Keeps what fixes need to know of a call that traced or compiled."""
        request = Request(self.call.signature)
        if not self._traced:
            fingerprint = self.plan.program.fingerprint
            request = Request(self.call.signature, fingerprint.shape_hash, fingerprint.outline)
        self.entry.definition.ledger.note_request(self.call.exact, request)

    def _enter(self, inputs: list[Any], done: list[Any]) -> None:
        program, definition = self.plan.program, self.entry.definition
        if self._nested:
            with call_scope(definition.switch):
                done.append(program.traceable(*inputs))
            return
        if modes.recorders and not self._staged:
            arrays = program.jaxpr.invars[len(inputs) - len(self.runner.inputs) :]
            record("function", definition.name, arrays, self._compiled)
            if self._compiled:
                record_compiled(definition.name, program.jaxpr, inputs)
        run = self._run_compiled if self._compiled or self._staged else self._replay
        done.append(
            run(inputs) if modes.token is None or self._traced else modes.token._run(run, inputs)
        )

    def _replay(self, inputs: list[Any]) -> Any:
        program = self.plan.program
        inputs = _placed(inputs, program.placement.in_shardings)
        return _placed(replay(program.name, program.jaxpr, inputs), program.placement.out_shardings)

    @enters_executable
    def _run_compiled(self, inputs: list[Any]) -> Any:
        program, runner = self.plan.program, self.runner
        target: Any = program if self._traced else program.executable
        accounts = Accounts(self.entry.definition.ledger, runner, self.plan, self.call, target.name)
        accounts.inputs = inputs
        listen()
        outer, modes.compiles = modes.compiles, accounts
        try:
            if self._traced:
                return program.traceable(*inputs)
            outputs = target.jitted(*inputs, *program.constants)
        finally:
            modes.compiles = outer
            accounts.close()
        accounts.note_reuse()
        if runner.donated_leaves:
            note_donation(runner.name, [self.call.leaves[leaf] for leaf in runner.donated_leaves])
        return outputs


def _placed(values: list[Any], shardings: Any) -> list[Any]:
    """What `in_shardings` and `out_shardings` come to with XLA off."""
    pairs = zip(values, shardings or [None] * len(values), strict=True)
    return [x if sharding is None else jax.device_put(x, sharding) for x, sharding in pairs]
