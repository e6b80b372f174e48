"""What benchmark functions and tasks import, and everything else that runs inside a worker."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from metewand_worker.context import Context, Evaluation
    from metewand_worker.tasks.exceptions import TaskError
    from metewand_worker.tasks.frames import Handle, fan_out, submit, wait

__all__ = ["Context", "Evaluation", "Handle", "TaskError", "fan_out", "submit", "wait"]

_HOMES = {"Context": "context", "Evaluation": "context", "TaskError": "tasks.exceptions"}


def __getattr__(name: str) -> object:
    # On demand, since the CLI imports this package only for its types.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'tasks.frames')}"), name)
