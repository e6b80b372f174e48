import pytest

from metewand_daemon.quantities import parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("500 ms", 0.5),
        ("30\u00a0s", 30),
        ("10 min", 600),
        ("5m", 300),
        ("1.5h", 5400),
        ("30d", 2592000),
    ],
)
def test_a_duration_is_read_in_seconds(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"), [("8 GiB", 8 * 2**30), ("512MB", 512 * 10**6), ("1.5 kib", 1536), ("7 B", 7)]
)
def test_a_size_is_read_in_bytes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
def test_a_bare_number_is_refused(parse):
    with pytest.raises(ValueError, match="has no unit"):
        parse("30")


@pytest.mark.parametrize(
    "text", ["", "-1 s", "1,5 h", "inf s", "1 M", "8G", "1h30m", "9" * 400 + "s"], ids=range(8)
)
def test_an_ambiguous_or_malformed_quantity_is_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)
    with pytest.raises(ValueError, match="not a size"):
        parse_size(text)
