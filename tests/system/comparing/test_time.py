import pytest


def test_commands_are_compared_in_the_users_directory_without_a_manifest(farm):
    slow = "sh -c 'sleep 0.2; cat prepared >> seen; rm prepared'"
    prepare = "sh -c 'echo {level} $HOME > prepared'"
    result = farm.json("time", "sleep 0.02", slow, "--prepare", prepare, "--runs", 6)

    (comparison,) = result["comparisons"]
    assert (comparison["baseline"], comparison["verdict"]) == ("sleep 0.02", "slower")
    assert (farm.project / "seen").read_text() == f"{{level}} {farm.environment['HOME']}\n" * 6


def test_a_command_can_be_compared_with_itself_and_its_failures_count(farm):
    done = farm.cli("time", "exit 3", "exit 3", "--shell", "--runs", 1, status=5)
    assert "exit 3 #2" in done.stdout and "exited with status 3" in done.stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [("cat a | wc", "only a shell"), ("ls>out", "only a shell"), ("echo 'a", "closing quotation")],
)
def test_what_only_a_shell_would_understand_is_refused(farm, command, cause):
    assert cause in " ".join(farm.cli("time", "true", command, status=2).stderr.split())
    assert farm.pid is None


def test_quoted_operators_stay_words(farm):
    farm.cli("time", r"""printf %s '|' "a;b" \; --format='>' """, "--runs", 1)
    assert farm.cli("logs").stdout.splitlines()[-1] == "|a;b;--format=>"


def test_calibration_measures_identical_work_against_itself(farm):
    calibration = farm.json("doctor", "--calibrate")["calibration"]
    low, high = calibration["interval"]
    assert low < calibration["ratio"] < high
    assert calibration["smallest_difference"] > (high / low) ** 0.5 - 1
    assert len(list(farm.client().job(calibration["job"]).attempts())) == 40
