"""A context belongs to its sandbox, so any worker reaches it."""

import contextlib

import pytest

from harness.cells import printed, value
from harness.cluster import Cluster
from harness.door import ExecutorHost


@pytest.mark.once
def test_a_context_outlives_the_worker_that_started_it(tmp_path):
    with Cluster(tmp_path) as cluster:
        host = ExecutorHost(cluster.keys, {"sandbox": {"pool": 0}})
        cluster.executors.append(cluster.enter_context(contextlib.closing(host)).start())
        first, second = cluster.add_worker({}), cluster.add_worker({})
        with second.api.start_run() as there:
            printed(first.take(there), "x = 41")
            first.stop()
            assert value(there, "x + 1") == "42"
