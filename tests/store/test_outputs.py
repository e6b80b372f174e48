from hypothesis import given, settings
from hypothesis import strategies as st

from metewand_daemon.protocol.captures import Capture


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.binary(max_size=30)))
def test_a_capture_keeps_the_head_and_the_tail_and_counts_the_rest(pieces):
    capture, whole = Capture(20), b"".join(pieces)
    for piece in pieces:
        capture.write(piece)
    gap = len(whole) - 20
    expected = whole[:10] + b"\n[%d bytes left out]\n" % gap + whole[-10:] if gap > 0 else whole
    assert capture.kept("").since() == expected
