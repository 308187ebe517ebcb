"""twinrun.ray on a cluster of two nodes, both on this machine's loopback address."""

import os
import signal

import numpy as np
import onnxruntime
import pytest
import ray
from ray.cluster_utils import Cluster

import twinrun.ray

MODEL = twinrun.EXAMPLE_MODEL
IMAGES = np.random.default_rng(0).random((2000, 1, 8, 8), np.float32)


@pytest.fixture(scope="module", autouse=True)
def home_with_a_cluster_file(tmp_path_factory):
    """The tests start this cluster themselves. Without the file, Ray would ask the clouds' metadata services."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        yield


@pytest.fixture(scope="module")
def address(home_with_a_cluster_file):
    node = {"num_cpus": 3, "node_ip_address": "127.0.0.1", "object_store_memory": 200_000_000}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    try:
        cluster.add_node(**node)
        yield cluster.address
    finally:
        ray.shutdown()
        cluster.shutdown()


def dataset(count):
    return ray.data.from_items([{"id": i, "image": IMAGES[i]} for i in range(count)], override_num_blocks=40)


def test_verify_joins_a_cluster_and_keeps_the_worst_cases(address):
    ray.shutdown()
    report = twinrun.ray.verify(MODEL, {"image": IMAGES[:100]}, batch_size=1, worst=3, address=address, workers=2)
    assert len(ray.nodes()) == 2
    (results,) = report.processors.values()
    assert (report.ok, results.rows, results.cases, results.failures) == (True, 100, 100, 0)
    verifier = twinrun.Verifier(MODEL, threads=1)
    errors = [verifier.run({"image": image[None]}).outputs[1].relative_rms_error for image in IMAGES[:100]]
    assert [case.relative_rms_error for case in results.worst] == sorted(errors, reverse=True)[:3]
    assert not twinrun.ray.verify(MODEL, dataset(40), batch_size=8, workers=2, rtol=0, atol=0).ok


def test_a_killed_worker_loses_and_doubles_no_row(address, tmp_path):
    class Mortal(twinrun.ray.Predictor):
        """The first worker to finish its third batch is killed before it hands that in."""

        batches = 0

        def __call__(self, batch):
            rows = super().__call__(batch)
            self.batches += 1
            if self.batches == 3:
                try:
                    (tmp_path / "killed").touch(exist_ok=False)
                    os.kill(os.getpid(), signal.SIGKILL)
                except FileExistsError:
                    pass
            where = {"node": ray.get_runtime_context().get_node_id(), "threads": self.options["threads"]}
            return rows | {name: [value] * len(batch["id"]) for name, value in where.items()}

    ray.init(address=address, ignore_reinit_error=True)
    # A node has room for one such worker.
    pool = {"compute": ray.data.ActorPoolStrategy(size=2), "num_cpus": 2}
    rows = dataset(len(IMAGES)).map_batches(Mortal, fn_constructor_args=[MODEL], batch_size=25, **pool).take_all()
    rows.sort(key=lambda row: row["id"])
    assert (tmp_path / "killed").exists()
    assert [row["id"] for row in rows] == list(range(len(IMAGES)))
    assert len({row["node"] for row in rows}) == 2
    assert {row["threads"] for row in rows} == {2}
    for local in (twinrun.Session(MODEL), onnxruntime.InferenceSession(MODEL)):
        digits, probabilities = local.run(None, {"image": IMAGES})
        assert [row["digit"] for row in rows] == digits.tolist()
        np.testing.assert_allclose([row["probabilities"] for row in rows], probabilities, atol=1e-5)
