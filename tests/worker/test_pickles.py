"""What a pickle needs of the process that loads it."""

import pytest

from metewand_worker import values
from metewand_worker.values import pickles


def test_code_for_another_python_is_refused_and_data_is_not(monkeypatch):
    code, data = values.encode(lambda: 1), values.encode({1})
    monkeypatch.setattr(pickles, "_PYTHON", "4.0")
    assert values.decode(data) == {1}
    with pytest.raises(values.UnsupportedValue, match=r"this is 4\.0. Use one version"):
        values.decode(code)


def test_a_preview_is_bounded_and_outlives_a_broken_repr():
    class Broken:
        __repr__ = None

    for value, start in [
        (set(range(9999)), "{0, 1"),
        (set(range(10**6)), "{0, 1"),
        (Broken(), "<"),
    ]:
        text = values.preview(b"".join(values.encode_in_parts(value, is_shown=True))).text
        assert text.startswith(start) and len(text) < 4100
