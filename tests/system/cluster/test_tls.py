import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.dask_cluster import DaskCluster
from tests.system.cluster.test_cluster import write_benchmark

CHECKOUT = Path(__file__).parents[3]
UNITS = sorted((CHECKOUT / "systemd/cluster").glob("*.service"))


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_the_manuals_certificates_and_the_shipped_settings_carry_a_run(farm):
    page = (CHECKOUT / "docs/operating/cluster.md").read_text()
    commands = re.search(r"```sh\n(openssl.*?)```", page, re.DOTALL)[1]
    subprocess.run(["sh", "-ec", commands], cwd=farm.root, check=True, capture_output=True)
    settings = (CHECKOUT / "systemd/cluster/dask.yaml").read_text()
    farm.write("dask.yaml", settings.replace("/etc/metewand/tls", str(farm.root)))
    variables = {"DASK_CONFIG": str(farm.project / "dask.yaml")}
    write_benchmark(farm)

    cluster = DaskCluster(farm.root / "cluster", ["--protocol", "tls"], variables)
    try:
        cluster.add_machine(**variables)
        assert cluster.address.startswith("tls://127.0.0.1:")
        farm.cli("run", "--cluster", cluster.address, env=variables)
        farm.cli("run", "--cluster", cluster.address, status=4)
        farm.cli("daemon", "stop")
        farm.serve(env=variables)  # as the service's unit does
        farm.cli("run", "--cluster", cluster.address)
    finally:
        cluster.close()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_the_units_verify(tmp_path):
    copies = [shutil.copy(unit, tmp_path / unit.name.replace("@", "@head")) for unit in UNITS]
    done = subprocess.run(["systemd-analyze", "verify", *copies], capture_output=True, text=True)
    assert (len(copies), done.returncode) == (2, 0)
    assert "metewand" not in done.stderr
