import pytest

from metewand_daemon.errors import ConfigurationError
from metewand_daemon.protocol import locations
from metewand_daemon.supervisor.config import load_config

KEY = "ab" * 32


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "given.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return read


def test_the_defaults_are_private_and_bounded(read):
    config = read("")
    assert (config.is_shared_with_group, config.metrics, config.remote) == (False, None, None)
    assert (config.max_queued_jobs, config.max_job_time, config.idle_exit) == (10**6, None, 300)
    sizes = config.max_message_bytes, config.max_snapshot_bytes, config.max_output_bytes
    assert sizes == (64 << 20, 256 << 20, 1 << 20)


def test_a_bare_port_means_loopback(read):
    config = read(f'metrics = 9464\n[remote]\nlisten = 7474\nallowed_clients = ["{KEY}"]')
    assert config.metrics == ("127.0.0.1", 9464)
    assert (config.remote.host, config.remote.port) == ("127.0.0.1", 7474)


def test_a_file_saved_on_windows_reads_the_same(read):
    text = 'max_job_time = "2h"\n[pools.io]\nsize = 3\n'
    assert read(text.replace("\n", "\r\n").encode("utf-8-sig")) == read(text)


def test_the_file_is_the_given_one_or_the_state_directorys_or_the_usual_one(monkeypatch, tmp_path):
    state = tmp_path / "state"
    monkeypatch.setenv("METEWAND_STATE_DIR", str(state))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(locations, "SYSTEM_CONFIG", tmp_path / "etc/config.toml")

    def is_chosen(directory, given=False):
        path = tmp_path / directory / "config.toml"
        path.parent.mkdir()
        path.write_text(f"[pools.{directory}]")
        return directory in load_config(path if given else None).pools

    assert is_chosen("metewand")
    monkeypatch.setattr(locations, "SYSTEM_STATE_DIR", state)
    assert is_chosen("etc")
    assert is_chosen("state")
    assert is_chosen("elsewhere", given=True)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("max-job-time = '1 h'", 'Did you mean "max_job_time"?'),
        ("[pools.default]\nsise = 2", 'unknown key "pools.default.sise"'),
        ("[pools.default]\naccess = 'group'", "belongs at the top"),
        ("[pools.default]\nsize = 0", "a whole number from 1 to 4096"),
        ("[pools.io]\nqueue = 'unbounded'\nsaturation = 'caller_runs'", "never full"),
        ("[pools.io]\nsaturation = 'none'", "can be full"),
        ("access = 'world'", '"group" or "user"'),
        ("max_job_time = 60", "has no unit"),
        ("max_job_time = '0 s'", "above 0"),
        ("max_message_size = '1 kB'", "must be between"),
        ("metrics = 'localhost'", "Write it as"),
        ("[remote]\nlisten = '*:1'", 'lacks the key "allowed_clients"'),
        ("[remote]\nlisten = '*:1'\nallowed_clients = []", "nobody could connect"),
        ("[remote]\nlisten = '*:1'\nallowed_clients = ['*']", "is not a key"),
        ("\naccess =\xa0'user'", r'(at line 2, column 9): "access =\xa0'),
        ("pools.io.queue = '9'", "without quotes"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("access = 'user'".encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_file(read, content, said):
    with pytest.raises(ConfigurationError) as refusal:
        read(content)
    assert "given.toml: " in str(refusal.value) and said in str(refusal.value)
