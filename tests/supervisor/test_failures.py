import errno

import pytest

from metewand_daemon.supervisor.failures import failure_from
from metewand_daemon.supervisor.state.file_watcher import FileWatcher


def test_a_file_that_goes_before_it_is_watched_is_named_in_a_storage_failure(tmp_path):
    with pytest.raises(FileNotFoundError) as raised:
        FileWatcher().watch([tmp_path / "gone"])
    failure = failure_from(raised.value)
    assert failure.code == "storage_failure"
    assert failure.message.startswith(f"Can't use {tmp_path}/gone: ")


@pytest.mark.parametrize("name", ["/a/file", b"/a/file", 7, None])
def test_an_error_is_explained_however_the_system_call_named_its_file(name):
    failure = failure_from(OSError(errno.ENOSPC, "No space left", name))
    assert failure.code == "storage_failure"
    assert "No space left" in failure.message
