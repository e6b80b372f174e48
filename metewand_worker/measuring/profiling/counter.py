"""Counts the calls of each Python function while a benchmark's clock runs.

cProfile would count the set-up between the timed calls too, and each step of a generator.
"""

import inspect
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from metewand_worker.measuring.profiling.sampler import StackFrame
from metewand_worker.measuring.profiling.stacks import COMPREHENSIONS, is_harness, timed_part

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_RESUMED_AFTER = 0b11  # in the argument of RESUME: what was left, or 0 at the function's start


@contextmanager
def counting_calls(counts: Counter[StackFrame]) -> Iterator[None]:
    """Adds this thread's calls to `counts`."""
    seen: Counter[tuple[str, str, int]] = Counter()
    is_timed, entered_from = False, None

    def on_call(frame: FrameType, event: str, argument: object) -> None:
        nonlocal is_timed, entered_from
        code, caller = frame.f_code, frame.f_back
        if is_harness(code.co_filename):
            return
        if caller and caller is not entered_from and is_harness(caller.f_code.co_filename):
            stack = [_frame_of(it) for it, _ in traceback.walk_stack(caller)]
            is_timed, entered_from = timed_part(tuple(stack[::-1])) is not None, caller
        if code.co_flags & _RESUMABLE and code.co_code[frame.f_lasti + 1] & _RESUMED_AFTER:
            return
        seen[code.co_filename, code.co_qualname, code.co_firstlineno] += is_timed

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)
    calls = {StackFrame(*it): count for it, count in seen.items() if count}
    counts.update({it: calls[it] for it in calls if not it.name.endswith(COMPREHENSIONS)})


def _frame_of(frame: FrameType) -> StackFrame:
    code = frame.f_code
    return StackFrame(code.co_filename, code.co_qualname, code.co_firstlineno)
