"""The functions around a measurement: the generator before it and the evaluator after it."""

from typing import Any, get_args

import msgspec

from metewand_worker import lazy, values
from metewand_worker.context import Evaluation
from metewand_worker.link.messages import Built, Evaluate, Evaluated, Materialize
from metewand_worker.loading import importer
from metewand_worker.measuring import datasets
from metewand_worker.measuring.failures import OrderFailed, blamed_on
from metewand_worker.outcomes import Verdict
from metewand_worker.values import spill
from metewand_worker.values.fields import record_mismatch

_MAX_METRICS_BYTES = 1 << 20


def materialize(order: Materialize) -> Built:
    """Calls a dataset's generator, and encodes its data."""
    with blamed_on("setup_failure"):
        data = lazy.finish(importer.load(order.function)(order.context.build()))
        return Built(datasets.pack(data, order.context.dataset_dir))


def evaluate(order: Evaluate) -> Evaluated:
    """Calls an evaluator, and checks its metrics and its verdict."""
    with blamed_on("evaluator_failure"):
        evaluator = importer.load(order.function)
        data = datasets.unpack(order.data, order.context.dataset_dir)
        returned = lazy.finish(evaluator(data, spill.unpack(order.result), order.context.build()))
    if not isinstance(returned, Evaluation):
        returned = Evaluation({} if returned is None else returned)
    if not isinstance(returned.verdict, str) or returned.verdict not in get_args(Verdict):
        known = ", ".join(get_args(Verdict))
        raise _evaluator_failure(f"The evaluator's verdict is not one of: {known}.")
    declared = order.metric_fields
    if declared is not None and returned.verdict in ("invalid", "not_reached"):
        # A wrong answer may leave nothing to measure.
        declared = {name: field | {"optional": True} for name, field in declared.items()}
    return Evaluated(_encode_metrics(returned.metrics, declared), str(returned.verdict))  # type: ignore[arg-type]


def _encode_metrics(metrics: Any, declared: dict[str, dict[str, Any]] | None) -> bytes:
    if type(metrics) is not dict or not all(type(name) is str for name in metrics):
        raise _evaluator_failure(
            f"The evaluator gave a {type(metrics).__name__} where metrics belong. Return a dict "
            "from names to values, or Evaluation(metrics, verdict)."
        )
    try:
        parts = values.encode_plain(metrics)
    except values.UnsupportedValue as error:
        raise _evaluator_failure(str(error)) from None
    if parts is None:
        name = max(metrics, key=lambda name: not values.encode_plain({name: metrics[name]}))
        raise _evaluator_failure(
            f'metrics["{name}"] is a {type(metrics[name]).__name__} that has no form in JSON. '
            "Make it of numbers, text, lists, dicts and arrays."
        )
    if (size := sum(map(len, parts))) > _MAX_METRICS_BYTES:
        raise _evaluator_failure(f"The metrics take {size:,} bytes, past the limit of 1 MiB.")
    for name, value in metrics.items():
        if not _is_finite(value):
            raise _evaluator_failure(f'metrics["{name}"] is not finite.')
    if declared is not None and (mismatch := record_mismatch(metrics, declared, "metrics")):
        raise _evaluator_failure(mismatch)
    return msgspec.json.encode(values.to_jsonable(metrics))


def _is_finite(value: Any) -> bool:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or value - value == 0


def _evaluator_failure(message: str) -> OrderFailed:
    return OrderFailed("evaluator_failure", message)
