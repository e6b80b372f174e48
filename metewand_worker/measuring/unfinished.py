"""Finding work in an implementation's output that was not done when the clock stopped."""

import functools
import gc
from collections import deque
from collections.abc import Callable
from typing import Any

from metewand_worker import lazy

_CONTAINERS = (list, tuple, dict, set, frozenset, deque)
_DATACLASS = "__dataclass_fields__"

# By the name of a base class, so that none of their modules has to be imported.
_IS_UNFINISHED: dict[str, Callable[[Any], object]] = {
    "builtins.generator": lambda it: it.gi_frame,
    "_asyncio.Future": lambda it: not it.done(),
    "concurrent.futures._base.Future": lambda it: not it.done(),
    "multiprocessing.pool.ApplyResult": lambda it: not it.ready(),
    "multiprocessing.process.BaseProcess": lambda it: it.is_alive(),
    "subprocess.Popen": lambda it: it.poll() is None,
    "threading.Thread": lambda it: it.is_alive(),
}


def find_unfinished(output: Any) -> type | None:
    """Returns the type of a lazy or running value in the output's containers and dataclasses."""
    level, seen = [output], set[int]()
    while kinds := set(map(type, level)):
        for kind in kinds:
            if (test := _test_for(kind)) and any(test(it) for it in level if type(it) is kind):
                return kind
        nesting = {it for it in kinds if issubclass(it, _CONTAINERS) or hasattr(it, _DATACLASS)}
        containers = {id(it): it for it in level if type(it) in nesting} if nesting else {}
        level = gc.get_referents(*(it for key, it in containers.items() if key not in seen))
        seen.update(containers)
    return None


@functools.cache
def _test_for(kind: type) -> Callable[[Any], object] | None:
    for base in kind.__mro__:
        if test := _IS_UNFINISHED.get(f"{base.__module__}.{base.__name__}"):
            return test
    return lazy.laziness_of if lazy.laziness_of_type(kind) else None
