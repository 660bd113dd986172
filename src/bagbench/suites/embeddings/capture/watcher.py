"""The watcher stands in for torch.embedding and torch.embedding_bag, which all of torch.nn's lookups end in.

It is below torch.nn.functional, so it also sees a function that was imported by name, and leaves __torch_function__ as
it was. A TorchFunctionMode would slow every operator, and turn off the fast path of torch.nn's transformers.
"""

import functools
import gc
import math
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, BinaryIO

import torch
from torch.jit._builtins import _register_builtin
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from bagbench.suites.embeddings.capture import calls
from bagbench.suites.embeddings.capture.journal import CallKind, Gradient, Record, Tally, Tie, Unexpressed, encode
from bagbench.suites.embeddings.capture.naming import TableNames
from bagbench.suites.embeddings.capture.pacing import StepLog
from bagbench.suites.embeddings.capture.ties import leaves_with_other_gradients

_MOST_KINDS = 8192  # A choice. A table whose shape changes in every step must not make the watcher grow.
_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_COMPILED_TYPES = ("FakeTensor", "FunctionalTensor")
_STAND_INS: list[object] = []  # TorchScript knows them by their addresses, so they must never be freed.


class EnoughSteps(BaseException):
    """Ends the script. As a BaseException, it passes the script's own handlers."""


def _has_other_ranks() -> bool:
    distributed = torch.distributed
    return distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1


def _any_optimizer_exists() -> bool:
    """isinstance would ask each object for its `__class__`, which a proxy may answer by running code."""
    return any(issubclass(type(item), torch.optim.Optimizer) for item in gc.get_objects())


def _why_unreadable(lookup: calls.SeenLookup) -> str | None:
    for tensor in (lookup.table, lookup.ids):
        type_name = type(tensor).__name__
        if type_name in _COMPILED_TYPES:
            return "Some calls were left out, because they ran under torch.compile, so capture an eager run."
        if type(tensor) not in _PLAIN_TYPES:
            return f"Some calls were left out, because they ran on a {type_name}."
    return None


class Watcher:
    def __init__(self, journal: BinaryIO, steps: int | None, on_recording_end: Callable[[], None]) -> None:
        self._on_recording_end = on_recording_end
        self._is_among_ranks = False  # The value is kept, since a program may go on after it has ended its group.
        self._is_finished = False
        self._has_said_why = False  # The user knows why the program goes on after its steps.
        self._journal = journal
        self._steps = steps
        self._names = TableNames()
        self._process = os.getpid()
        self._thread = threading.get_ident()
        self._tallies: dict[CallKind, Tally] = {}
        self._unexpressed: set[str] = set()
        # Each optimizer has taken this many steps, and was searched when there were this many kinds of call.
        self._optimizers: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()
        self._table_calls: dict[str, int] = {}
        self._has_optimizer = False
        self._has_enough = False
        self._lock = threading.RLock()  # Lookups may run in any thread.
        self._own_seconds = 0.0  # The watcher has taken this long in the program's thread.
        self._optimizer_steps = StepLog(has_even_steps=True)
        self._steps_of_busiest_table = StepLog(has_even_steps=False)
        self._most_steps = 0  # The steps of the optimizer that has taken the most.
        self._most_calls = 0  # The calls of the busiest table.
        self._gpus: set[torch.device] = set()
        self._tied: set[str] = set()
        self._kinds_at_last_backward = 0

    @property
    def _is_in_programs_thread(self) -> bool:
        return (os.getpid(), threading.get_ident()) == (self._process, self._thread)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Let one thread work at a time, leave that out of the step's time, and keep any fault from the script."""
        with self._lock:
            start = time.perf_counter()
            try:
                yield
            except Exception as error:
                first_line = str(error).partition("\n")[0]
                self._cannot_express(f"Some calls could not be read: {first_line[:150]}")
            if self._is_in_programs_thread:
                self._own_seconds += time.perf_counter() - start

    def _end_step(self, log: StepLog) -> None:
        log.end_step(time.perf_counter() - self._own_seconds)
        if log.count.bit_count() == 1:  # A script that is killed then leaves a recent pace.
            self._write(None, log.pace())

    def _wait_for_gpus(self) -> None:
        """The host may be steps ahead of a GPU. The wait is the program's own time."""
        if self._gpus and not torch.cuda.is_current_stream_capturing():
            for gpu in list(self._gpus):
                torch.cuda.synchronize(gpu)

    def _write(self, kind: CallKind | None, *records: Record) -> None:
        if os.getpid() == self._process and not self._journal.closed:  # A data loader's fork has the file too.
            self._journal.write(encode(kind, *records))

    def _cannot_express(self, text: str) -> None:
        if text not in self._unexpressed and len(self._unexpressed) < _MOST_KINDS:
            self._unexpressed.add(text)
            self._write(None, Unexpressed(text))

    def _count_step_without_optimizer(self, table: str) -> None:
        """In a script without an optimizer, a step is one call of its busiest table."""
        self._table_calls[table] = self._table_calls.get(table, 0) + 1
        if not self._most_steps and self._table_calls[table] > self._most_calls:
            self._most_calls = self._table_calls[table]
            self._end_step(self._steps_of_busiest_table)
        if self._steps and not self._has_optimizer and self._table_calls[table] > self._steps:
            self._has_optimizer = _any_optimizer_exists()
            self._has_enough = not self._has_optimizer

    def _note_tie(self, table: str) -> None:
        if table not in self._tied:
            self._tied.add(table)
            self._write(None, Tie(table))

    def _sample(self, kind: CallKind, lookup: calls.SeenLookup, output: torch.Tensor, caller: FrameType) -> None:
        def see_gradient(gradients: Any) -> None:
            if gradients[0] is not None:
                self._write(kind, Gradient(calls.layout_of(gradients[0])))

        self._write(kind, self._tallies[kind], calls.sample_of(lookup, caller))
        if output.grad_fn:
            output.grad_fn.register_prehook(see_gradient)

    def _see(self, lookup: calls.SeenLookup, output: torch.Tensor, caller: FrameType) -> None:
        if reason := _why_unreadable(lookup):
            return self._cannot_express(reason)
        table = self._names.of(lookup.table, caller)
        lookups = lookup.ids.numel()
        bags = lookup.bags
        if not lookups or not bags:
            return self._cannot_express(f"{table}: its calls without any ids were left out.")
        if lookup.table.is_cuda and torch.cuda.is_current_stream_capturing():
            return self._cannot_express(f"{table}: its calls inside a CUDA graph were left out.")
        size = round(2 * math.log2(lookups)), round(math.log2(bags))  # Steps of half an octave, and of an octave.
        kind = CallKind(table, tuple(calls.all_axes(lookup, caller).items()), size)
        if kind not in self._tallies and len(self._tallies) >= _MOST_KINDS:
            return self._cannot_express(f"Only the first {_MOST_KINDS:,} kinds of call were kept.")
        self._is_among_ranks = self._is_among_ranks or _has_other_ranks()
        self._count_step_without_optimizer(table)
        if not self._has_enough:
            tally = self._tallies.get(kind, Tally()).plus(Tally(1, lookups, bags))
            self._tallies[kind] = tally
            self._optimizer_steps.add_call(kind)
            self._steps_of_busiest_table.add_call(kind)
            if lookup.table.is_cuda:
                self._gpus.add(lookup.table.device)
            if table in self._names.of_linear_layers:
                self._note_tie(table)
            if tally.calls.bit_count() == 1:  # Only the calls 1, 2, 4, 8 and so on are copied.
                self._sample(kind, lookup, output, caller)
        return None

    def stand_in(self, real: Callable[..., Any], read: Callable[..., calls.SeenLookup]) -> Callable[..., Any]:
        def watched(*arguments: Any, **options: Any) -> Any:
            result = real(*arguments, **options)
            if torch.compiler.is_dynamo_compiling() or torch._C._is_tracing():
                return result
            if os.getpid() != self._process:  # A data loader's fork may have copied the lock while it was held.
                return result
            with self._working():
                if not self._has_enough:
                    output = result[0] if isinstance(result, tuple) else result
                    self._see(read(*arguments, **options), output, sys._getframe(1))
            if self._has_enough:
                self._stop()
            return result

        return watched

    def before_backward(self, real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def watched(tensors: Any, *arguments: Any, **options: Any) -> Any:
            is_eager = not torch.compiler.is_dynamo_compiling()
            if is_eager and os.getpid() == self._process and self._kinds_at_last_backward != len(self._tallies):
                with self._working():
                    self._find_ties(tensors if isinstance(tensors, list | tuple) else [tensors])
            return real(tensors, *arguments, **options)

        return watched

    def _find_ties(self, outputs: Sequence[object]) -> None:
        """Only a new kind of call can bring a new table, so few graphs are searched."""
        self._kinds_at_last_backward = len(self._tallies)
        for leaf in leaves_with_other_gradients(outputs):
            table = self._names.known(leaf)
            if table and table in self._table_calls:
                self._note_tie(table)

    def _stop(self) -> None:
        """End the program, or among ranks only the recording, since the others would wait for this rank."""
        if not self._is_in_programs_thread:  # The program might wait for ever for a thread that was ended.
            return self._say_once("Capture has seen its steps, but cannot stop lookups that run in another thread.")
        if not self._is_among_ranks:
            raise EnoughSteps
        if self._is_finished:
            return None
        self.finish()
        self._say_once("Capture has seen its steps. The program goes on, since other ranks depend on it.")
        with suppress(Exception):  # A fault must not break the loop. The block's end tries again, and raises it.
            self._on_recording_end()
        return None

    def _say_once(self, text: str) -> None:
        with self._lock:
            if not self._has_said_why:
                self._has_said_why = True
                print(text, file=sys.stderr)

    def before_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        """Stop a program whose lookups all run in other threads, before it takes a step too many."""
        if torch.compiler.is_dynamo_compiling() or not (self._steps and self._is_in_programs_thread):
            return
        steps, _kinds = self._optimizers.get(optimizer, (0, 0))
        if steps >= self._steps:
            self._stop()

    def see_step(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        """The script stops at its next lookup, so that a second optimizer still takes the last step."""
        if torch.compiler.is_dynamo_compiling() or self._is_finished or os.getpid() != self._process:
            return
        self._wait_for_gpus()
        with self._working():
            self._count_step(optimizer)

    def _count_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._is_among_ranks = self._is_among_ranks or _has_other_ranks()
        steps, kinds_at_last_step = self._optimizers.get(optimizer, (0, 0))
        steps += 1
        self._optimizers[optimizer] = (steps, len(self._tallies))
        self._has_optimizer = True
        if steps > self._most_steps:
            self._most_steps = steps
            self._end_step(self._optimizer_steps)
        if steps == self._steps:
            self._has_enough = True
        if kinds_at_last_step != len(self._tallies):  # Only a new kind of call can bring a new table.
            self._write_updates(optimizer)

    def _write_updates(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                table = self._names.known(parameter)
                if table and table in self._table_calls:
                    self._write(None, calls.update_of(table, optimizer, group))

    def finish(self) -> None:
        with self._lock:
            self._is_finished = True
            for kind, tally in self._tallies.items():
                self._write(kind, tally)
            log = self._optimizer_steps if self._optimizer_steps.count else self._steps_of_busiest_table
            self._write(None, log.pace())


@contextmanager
def watching(journal: Path, steps: int | None, on_recording_end: Callable[[], None] = lambda: None) -> Iterator[None]:
    """`on_recording_end` is called if the steps are over and the program goes on."""
    with journal.open("wb", buffering=0) as file, ExitStack() as undo:
        watcher = Watcher(file, steps, on_recording_end)
        undo.callback(watcher.finish)
        for name, read in (("embedding", calls.of_embedding), ("embedding_bag", calls.of_embedding_bag)):
            real = getattr(torch, name)
            stand_in = watcher.stand_in(real, read)
            _STAND_INS.append(stand_in)
            _register_builtin(stand_in, f"aten::{name}")  # Otherwise torch.jit.script would fail on the model.
            undo.callback(setattr, torch, name, real)
            setattr(torch, name, stand_in)
        undo.callback(setattr, torch.autograd, "backward", torch.autograd.backward)
        torch.autograd.backward = watcher.before_backward(torch.autograd.backward)
        undo.enter_context(register_optimizer_step_pre_hook(watcher.before_step))
        undo.enter_context(register_optimizer_step_post_hook(watcher.see_step))
        yield
