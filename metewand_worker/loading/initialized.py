"""Shows the globals that an initializer has set up to functions that arrive as copies.

Such a function brings the submitter's values of its globals, where no initializer has run.
"""

from collections.abc import Callable
from types import FunctionType
from typing import Any

_by_module: dict[str, dict[str, Any]] = {}


def call(initializer: Callable[..., object], *arguments: Any) -> None:
    """Calls an initializer, and notes the globals that it set or may have filled."""
    function: Any = getattr(initializer, "func", initializer)  # of a `partial`
    namespace = getattr(function, "__globals__", {})
    before = namespace.copy()
    initializer(*arguments)
    _by_module[_module_of(namespace)] = {
        name: value
        for name, value in namespace.items()
        if value is not before.get(name)
        or (name in function.__code__.co_names and not isinstance(value, int | float | str | None))
    }


def restore(set_state: Callable[..., None], function: FunctionType, state: Any) -> None:
    """Gives a copied function its state, and then what the initializer has set up."""
    set_state(function, state)
    function.__globals__.update(_by_module.get(_module_of(function.__globals__), ()))


def _module_of(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).replace("__mp_main__", "__main__")
