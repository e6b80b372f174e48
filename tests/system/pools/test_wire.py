"""docs/wire-protocol.md says what the code does, and is enough to write a client."""

import re
import sys
from pathlib import Path

import msgspec
import pytest
from msgspec import inspect

from metewand_daemon import errors
from metewand_daemon.protocol import jobs, overview, requests
from metewand_worker.loading.sources import FunctionRef
from metewand_worker.outcomes import FailureCode
from metewand_worker.values.spill import encode_arguments
from metewand_worker.version import PROTOCOL_VERSION
from tests.system.pools.tools import make_environment

PAGE = Path(__file__).parents[3] / "docs/wire-protocol.md"
REPLIES = (
    *(requests.Welcome, requests.EventPage, requests.AttemptPage, requests.OutputPage),
    *(requests.Cleaned, jobs.JobResult, jobs.RunDetails, overview.Overview),
    jobs.SearchDetails,
)


def spell(kind, found):
    """A type as the page writes it. The structures that it mentions are added to `found`."""
    match kind:
        case inspect.StructType(cls=cls):
            found.append(kind)
            return cls.__name__
        case inspect.UnionType(types=types):
            return " or ".join(spell(each, found) for each in types)
        case inspect.ListType(item_type=item) | inspect.VarTupleType(item_type=item):
            return f"[{spell(item, found)}, …]"
        case inspect.TupleType(item_types=items):
            return f"[{', '.join(spell(item, found) for item in items)}]"
        case inspect.DictType(key_type=key, value_type=value):
            return f"{{{spell(key, found)}: {spell(value, found)}}}"
        case inspect.LiteralType(values=values):
            names = {jobs.JobKind: "Kind", jobs.JobState: "State", FailureCode: "FailureCode"}
            named = [name for it, name in names.items() if set(it.__args__) == set(values)]
            return named[0] if named else " or ".join(f'"{value}"' for value in values)
    name = type(kind).__name__.removesuffix("Type").lower()
    return {"none": "nil", "bytes": "bin", "raw": "any"}.get(name, name)


def default_of(field):
    if field.required:
        return ""
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    return " = " + msgspec.json.encode(value).decode().replace("null", "nil")


def rows():
    """The first two cells of the row of every message, and of every structure in one."""
    roots = (*requests.AnyRequest.__args__, *requests.AnyResponse.__args__, *REPLIES)
    found, cells = list(inspect.multi_type_info(roots)), {}
    for struct in found:
        name = struct.tag if issubclass(struct.cls, requests.Message) else struct.cls.__name__
        if name not in cells:
            fields = [
                f"`{field.encode_name}: {spell(field.type, found)}{default_of(field)}`"
                for field in struct.fields
                if not (field.name == "id" and issubclass(struct.cls, requests.Request))
            ]
            if struct.tag not in (None, name):
                fields.insert(0, f'`type: "{struct.tag}"`')
            cells[name] = "An array: " * struct.array_like + ", ".join(fields) or "None"
    return cells


def test_the_page_has_every_message_with_its_fields_types_and_defaults():
    page = PAGE.read_text()
    assert dict(re.findall(r"^\| `(\w+)` \| ([^|]+) \|[^|]*\|$", page, re.MULTILINE)) == rows()
    codes = [kind.code for kind in errors.MetewandError.__subclasses__()]
    words = (*codes, *FailureCode.__args__, *jobs.JobState.__args__, *jobs.JobKind.__args__)
    assert [word for word in words if f"`{word}`" not in page] == []
    assert f"protocol version {PROTOCOL_VERSION}" in page
    assert f"{requests.INLINE_BYTES >> 10} KiB" in page
    assert f"{requests.CHUNK_BYTES >> 20} MiB" in page


def test_the_pages_client_works_with_only_pyzmq_and_msgpack(farm):
    (example,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)
    check = "assert not [name for name in sys.modules if name.startswith(('metewand', 'msgspec'))]"
    script = farm.write("plain.py", f"{example}\n{check}\n")
    farm.client().connect()
    done = farm.cli(script, "daemon.sock", program=[sys.executable], cwd=farm.state)
    assert done.stdout == "succeeded 42\n7\n"


def register(connection, **runtime):
    return connection.ask(requests.RegisterRuntime(runtime=jobs.Runtime(**runtime)), str)


def submit(connection, runtime, module, name, **options):
    spec = jobs.TaskSpec(
        runtime=runtime,
        function=FunctionRef(module, name),
        arguments=b"".join(encode_arguments([], {})),
        **options,
    )
    return connection.ask(requests.Submit(jobs=[jobs.Submission(spec=spec)]), list[str])[0]


def test_an_interpreter_that_cannot_start_fails_its_job_without_retries(farm):
    client = farm.client()
    broken = farm.write("python", f"#!/bin/sh\necho >> {farm.project}/starts; echo broken; exit 1")
    broken.chmod(0o755)
    runtime = register(client.connect(), python=str(broken))
    job = client.job(submit(client.connect(), runtime, "os", "getpid", retries=5))
    with pytest.raises(errors.SetupError, match=r"could not start: .*status 1.*broken\.$"):
        job.result()
    assert (farm.project / "starts").read_text() == "\n" * 2


def test_a_task_for_the_daemons_interpreter_sees_a_package_installed_there(farm):
    python, packages = make_environment(farm)
    farm.serve(program=[python, "-P", "-m", "metewand_daemon"])
    for version in (1, 20):
        (packages / f"gadget-{version}.dist-info").mkdir()
        (packages / "gadget.py").write_text(f"def version(): return {version}")
        client = farm.client()
        job = submit(client.connect(), register(client.connect()), "gadget", "version")
        assert client.job(job).result() == version
