"""Finishing the work that a function returned instead of doing: coroutines, iterators and futures.

What counts is the returned value and not the function, so decorators and lambdas hide nothing.
"""

import io
import sys
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from functools import lru_cache
from types import GeneratorType
from typing import Any, Literal

Laziness = Literal["awaitable", "async iterator", "iterator", "future"]

_CAN_BE_AWAITED = 0x100  # inspect.CO_ITERABLE_COROUTINE, which `types.coroutine` sets


@lru_cache(maxsize=256)
def laziness_of_type(kind: type) -> Laziness | None:
    """Says how a value of this type holds work back, or None if it doesn't."""
    if issubclass(kind, Awaitable):
        return "awaitable"
    if issubclass(kind, AsyncIterator):
        return "async iterator"
    if issubclass(kind, Iterator) and not issubclass(kind, io.IOBase):
        return "iterator"
    futures = sys.modules.get("concurrent.futures")
    return "future" if futures and issubclass(kind, futures.Future) else None


def laziness_of(value: Any) -> Laziness | None:
    kind: type = type(value)
    if kind is GeneratorType and value.gi_code.co_flags & _CAN_BE_AWAITED:
        return "awaitable"
    return laziness_of_type(kind)


def needs_event_loop(value: Any) -> bool:
    """Tells whether the value's work waits for an event loop. An asyncio future has its own."""
    return laziness_of(value) in ("awaitable", "async iterator") and not hasattr(value, "get_loop")


def finisher_of(value: Any, keeps_items: bool) -> Callable[[Any], Any]:
    """Picks the function that finishes lazy values like this one, which needs no event loop."""
    match laziness_of(value):
        case "iterator":
            return list if keeps_items else deque(maxlen=0).extend
        case "future":
            return lambda future: future.result()
    return lambda future: future.get_loop().run_until_complete(future)


def run_on_new_loop(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio

    return asyncio.run(coroutine)


def finish(value: Any, run: Callable[[Coroutine[Any, Any, Any]], Any] = run_on_new_loop) -> Any:
    """Does the work that `value` holds back, and returns what comes of it: for items, a list."""
    while laziness_of(value):
        if needs_event_loop(value):
            return run(finish_on_loop(value, keeps_items=True))
        value = finisher_of(value, keeps_items=True)(value)
    return value


async def finish_on_loop(value: Any, keeps_items: bool) -> Any:
    """Does as `finish` does, from inside a running event loop."""
    while laziness := laziness_of(value):
        if laziness == "awaitable":
            awaited, value = value, await value
            if value is awaited:  # as some connection pools do
                break
        elif laziness == "async iterator":
            value = [item async for item in value if keeps_items]
        else:
            value = finisher_of(value, keeps_items)(value)
    return value
