"""A dataset's data, stored without the path of its `dataset_dir`.

That path differs from one daemon to the next. Data that held it would have another identity, and
so another randomized order, on each, and would point nowhere on a cluster's other machines.
"""

from typing import Any

from metewand_worker import values
from metewand_worker.link.messages import Value
from metewand_worker.values import spill
from metewand_worker.values.format import DIRECTORY_MARK


def pack(data: Any, directory: str) -> Value:
    """Encodes the data, with a mark wherever it holds the path `directory`."""
    if not (parts := values.encode_plain(data)):
        from metewand_worker.values import pickles

        return spill.pack(pickles.dump(data, "data", directory=directory))
    path = directory.encode("utf-8", "surrogatepass")
    if any(isinstance(part, bytes) and path in part for part in parts):
        parts = values.encode_in_parts((DIRECTORY_MARK, _replaced(data, directory, DIRECTORY_MARK)))
    return spill.pack(parts)


def unpack(value: Value, directory: str) -> Any:
    """Decodes a new copy of the data, with `directory` in place of each mark."""
    match data := spill.unpack(value, values.preview):
        case values.Pickled():
            from metewand_worker.values import pickles

            return pickles.load(data, directory)
        case tuple((str(mark), portable)) if mark == DIRECTORY_MARK:
            return _replaced(portable, DIRECTORY_MARK, directory)
    return data


def _replaced(value: Any, old: str, new: str) -> Any:
    kind = type(value)
    if kind is str:
        return value.replace(old, new)
    if kind is list or kind is tuple:
        return kind([_replaced(item, old, new) for item in value])
    if kind is dict:
        return {_replaced(key, old, new): _replaced(item, old, new) for key, item in value.items()}
    return value
