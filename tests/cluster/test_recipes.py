"""The recipes that no test can run, checked against the files and tools that they rely on."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("bash", [{}, {"BASH_COMPAT": "32"}])
def test_the_settings_name_the_certificates_under_any_bash(tmp_path, bash):
    folder = tmp_path / "R&D keys"
    subprocess.run(
        [ROOT / "cluster/make-certificates.sh", folder], env=os.environ | bash, check=True
    )
    tls = yaml.safe_load((folder / "dask.yaml").read_text())["distributed"]["comm"]["tls"]
    assert (tls["ca-file"], tls["worker"]["key"]) == (f"{folder}/ca.pem", f"{folder}/worker.pem")


def test_the_operator_finds_its_port_and_no_page_is_served_there():
    scheduler = yaml.safe_load((ROOT / "cluster/kubernetes.yaml").read_text())["spec"]["scheduler"]
    (container,) = scheduler["spec"]["containers"]
    for ports in (container["ports"], scheduler["service"]["ports"]):
        assert {port["name"] for port in ports} == {"tcp-comm", "http-dashboard"}
    settings = {variable["name"]: variable["value"] for variable in container["env"]}
    assert settings["DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES"] == '["distributed.http.health"]'
    assert "--no-dashboard" in container["args"]


def test_the_compose_example_names_a_file_that_exists():
    (path,) = re.findall(r"data/\S+\.csv", (ROOT / "cluster/compose.yaml").read_text())
    assert (ROOT / path).is_file()
