"""The log through which a worker and the supervisor agree on where a batch stands."""

import os

from metewand_worker.link import result_log, shared_status


def test_closing_gives_the_results_so_far_and_stops_the_worker(tmp_path):
    descriptor = shared_status.create(tmp_path)
    log = shared_status.SharedStatus(descriptor).result_log
    for results in ([b"one", b"", b"three"], [], [b"again"]):
        result_log.reopen(descriptor)
        log.begin()
        assert all(map(log.add, results))
        assert result_log.close(descriptor) == results
        assert not log.add(b"late")

    result_log.reopen(descriptor)
    log.begin()
    assert log.add(b"small") and not log.add(bytes(result_log.ROOM))
    assert result_log.close(descriptor) == [b"small"]
    os.close(descriptor)
