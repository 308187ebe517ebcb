"""A cluster that twinrun.ray starts asks no cloud metadata service. No test here can reach one."""

import os
import subprocess
import sys
from unittest import mock

import pytest
import ray
from ray._private import services
from ray._private.accelerators import tpu
from ray._private.resource_and_label_spec import ResourceAndLabelSpec

import twinrun.ray

# Every Python process of the cluster notes that it has started, and notes and refuses any host but this one.
INTERCEPTOR = """import os, sys

def note(text):
    with open(os.environ["NETWORK_LOG"], "a") as log:
        print(text, file=log)

def intercept(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in (None, "", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::", os.uname().nodename):
        note(f"asked {host}")
        raise ConnectionRefusedError(host)

note(f"started {' '.join(sys.orig_argv[:4])!r}")
sys.addaudithook(intercept)
"""


def start_with_mocks(start):
    """Calls the two parts of a head node's start that lead to a metadata service, on a machine that seems to have a
    TPU. Returns how many dashboard processes would have started, and how many questions about the TPU been asked."""

    def init(**_):
        ResourceAndLabelSpec().resolve(is_head=True, node_ip_address="127.0.0.1")
        services.start_api_server()

    with (
        mock.patch("ray.init", init),
        mock.patch("ray.is_initialized", return_value=False),
        mock.patch.object(services, "start_api_server") as dashboard,
        mock.patch.object(tpu, "_get_tpu_metadata", return_value=None) as question,
        mock.patch.object(tpu.TPUAcceleratorManager, "get_current_node_num_accelerators", return_value=4),
    ):
        start()
        assert services.start_api_server is dashboard
    return dashboard.call_count, question.call_count


def test_neither_the_dashboard_nor_the_search_for_tpus_starts():
    assert min(start_with_mocks(lambda: ray.init())) > 0
    assert start_with_mocks(twinrun.ray.connect) == (0, 0)


def test_nothing_starts_if_ray_has_changed(monkeypatch):
    monkeypatch.delattr(services, "start_api_server")
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "init", lambda **_: pytest.fail("it started"))
    with pytest.raises(AttributeError):
        twinrun.ray.connect()


def test_verify_starts_a_local_ray_that_asks_no_other_host(tmp_path):
    without_network = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*without_network, "true"], capture_output=True).returncode != 0:
        pytest.skip("it needs a network namespace, and `ip`")
    (tmp_path / "sitecustomize.py").write_text(INTERCEPTOR)
    script = """import numpy, twinrun.ray
report = twinrun.ray.verify(twinrun.EXAMPLE_MODEL, {"image": numpy.ones((7, 1, 8, 8), "float32")})
assert report.ok and [results.rows for results in report.processors.values()] == [7]"""
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")} | {
        "HOME": str(tmp_path),
        "NETWORK_LOG": str(tmp_path / "log"),
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])]),
    }
    subprocess.run([*without_network, sys.executable, "-c", script], env=environment, check=True, timeout=300)
    lines = (tmp_path / "log").read_text().splitlines()
    assert any("worker.py" in line for line in lines)
    assert [line for line in lines if line.startswith("asked") or "dashboard/dashboard.py" in line] == []
