"""Real Dask clusters on 127.0.0.1, with worker processes and no dashboards."""

import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from unittest import mock

import pytest
from distributed import Client

from benchmarks.cluster import local_cluster

_WITHOUT_SPAR = """
class Missing:
    def find_spec(name, *_):
        if name == "spar":
            raise ModuleNotFoundError("No module named 'spar'", name=name)
sys.meta_path.insert(0, Missing)
"""
_NODE = """
import asyncio, sys, distributed
{before}
async def main():
    local = dict(host="127.0.0.1", dashboard=False, dashboard_address="127.0.0.1:0")
    async with distributed.{node}, **local) as node:
        print(node.address, flush=True)
        await node.finished()
asyncio.run(main())
"""


@pytest.fixture(scope="module")
def client():
    """Two workers. Their nannies restart them, and set variables in this process."""
    with mock.patch.dict(os.environ), local_cluster(2, threads=2) as cluster:
        with Client(cluster, set_as_default=False) as client:
            yield client


@pytest.fixture(autouse=True)
def own_threads(monkeypatch):
    """The oracle counts threads before and after a program, while Dask's come and go."""
    monkeypatch.setattr(
        threading, "active_count", lambda: sum(each.name.startswith("spar") for each in threading.enumerate())
    )


@contextmanager
def _node(node, before):
    command = [sys.executable, "-c", _NODE.format(node=node, before=before)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            process.address = process.stdout.readline().strip()
            assert process.address
            yield process
        finally:
            process.kill()


def scheduler():
    """It needs no spar, and has none."""
    return _node("Scheduler(port=0", _WITHOUT_SPAR)


def worker(address, before=""):
    return _node(f"Worker({address!r}, nthreads=1", before)


def worker_without_spar(address):
    return worker(address, _WITHOUT_SPAR)


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
