import csv
import io

import pandas
import pytest
from msgspec.structs import replace

from metewand_daemon.analysis.export import write_csv
from metewand_worker.outcomes import Timing
from tests.analysis.synthetic import Contender, failed, simulate, with_context


def exported(attempts):
    out = io.StringIO(newline="")
    write_csv(lambda: iter(attempts), out)
    out.seek(0)
    return out


def test_pandas_gets_one_typed_column_per_parameter_and_metric():
    contenders = [Contender("a"), Contender("b", parameters={"size": -8, "fast": True})]
    first, second = simulate(contenders, blocks=1, run_order="sequential")
    second = replace(second, metrics={"gap": -1.5e-9, "path": [1, 2]}, seed=2**53 - 1)
    frame = pandas.read_csv(exported([first, second]))
    assert list(frame["parameters.dataset.size"]) == [100, 100]
    assert frame["parameters.implementation.size"][1] == -8
    assert frame["parameters.implementation.fast"][1] is True
    assert frame["metrics.gap"].isna()[0]
    assert frame["metrics.gap"][1] == -1.5e-9
    assert frame["metrics.path"][1] == "[1, 2]"
    assert frame["seed"][1] == 2**53 - 1
    assert frame["timed_wall_time_ns"][0] == pytest.approx(first.timing.timed_wall_time_ns)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1+1", " \r=1+1"])
def test_a_formula_stays_text_in_cells_and_headers(text):
    (attempt,) = simulate([Contender(text, parameters={text: text})], blocks=1)
    attempt = failed(replace(attempt, metrics={text: text}), message=text)
    header, row = csv.reader(exported([attempt]))
    assert not [cell for cell in header + row if cell.lstrip().startswith(tuple("=+-@"))]
    assert row[header.index("implementation")] == f"'{text}"


def test_a_failed_attempt_keeps_its_row_and_unknowns_are_empty():
    (attempt,) = simulate([Contender("a")], blocks=1)
    attempt = with_context(replace(attempt, timing=Timing()), concurrency=None)
    (row,) = csv.DictReader(exported([failed(attempt, "memory_limit", 'too "big",\nsorry')]))
    assert (row["failure_code"], row["failure_message"]) == ("memory_limit", 'too "big",\nsorry')
    assert row["cpu_time_ns"] == row["lane_index"] == ""


def test_no_attempts_still_give_a_table():
    assert "implementation" in pandas.read_csv(exported([])).columns
