import pytest

from metewand_worker.values import spill


def test_a_large_value_that_cannot_be_written_whole_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "_outbox", str(tmp_path))
    with pytest.raises(TypeError):
        spill.pack([bytes(spill.INLINE_BYTES), "no bytes"])
    assert list(tmp_path.iterdir()) == []
