import shutil
import site
import venv
from pathlib import Path

from tests.harness import until

MANIFEST = """
version: 1
name: held
datasets: {{none: {{function: work.py:nothing}}}}
problems: {{any: {{}}}}
implementations:
  it:
    function: work.py:{function}
    parameters:
      project: {{type: string, default: "{project}"}}
      pool: {{type: boolean, default: {pool}}}
execution-policies: {{local: {policy}}}
experiments:
  - {{name: only, problem: any, datasets: [none], implementations: [it],
     execution-policy: local, measurement-repetitions: {repetitions}}}
"""


def start(farm, size=2, more=""):
    """Gives the project its work.py, and returns a client. `more` continues [pools.default]."""
    shutil.copy(Path(__file__).with_name("work.py"), farm.project)
    farm.configure(f"[pools.default]\nsize = {size}\n{more}")
    return farm.client()


def write_manifest(farm, function, policy="{version: 1}", repetitions=1, pool="false"):
    text = MANIFEST.format(
        project=farm.project, function=function, policy=policy, repetitions=repetitions, pool=pool
    )
    return farm.write("metewand.yaml", text)


def make_environment(farm):
    """An interpreter with this one's packages, and a directory of its own to install into."""
    venv.create(farm.root / "venv", symlinks=True)
    (packages,) = (farm.root / "venv").glob("lib/*/site-packages")
    inherit = f"import site; list(map(site.addsitedir, {site.getsitepackages()}))"
    (packages / "base.pth").write_text(inherit)
    return farm.root / "venv/bin/python", packages


def holder(name):
    """The process of the task that holds under this name, once there is one."""
    until(Path(f"{name}.pid").exists)
    return int(Path(f"{name}.pid").read_text())


def release(*names):
    for name in names:
        Path(f"{name}.go").touch()


def notes():
    return Path("notes").read_text().splitlines() if Path("notes").exists() else []


def output_of(job):
    return b"".join(piece.data for piece in job.output())
