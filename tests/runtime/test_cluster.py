"""The Dask backend, with a real scheduler and workers on the loopback interface."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
from distributed import Client, LocalCluster

import diagnostics
from diagnostics.cli.main import main
from diagnostics.config.versions import get_installed_versions
from diagnostics.runtime import pool
from diagnostics.runtime.cluster import DaskBackend
from tests.browser.driver import find_unused_port, wait_for_port
from tests.helpers import make_audit, make_signal_frame
from tests.models.user_estimators import make_forest_pipeline, make_subscribers_frame


@contextmanager
def run_python_module(*arguments, **options):
    """Run `python -m` with `arguments`, yield the process, and kill it on exit."""
    process = subprocess.Popen([sys.executable, "-m", *map(str, arguments)], stderr=subprocess.DEVNULL, **options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def audit_user_estimator():
    """Return the importance and threshold JSON of an audit of a scikit-learn pipeline."""
    audit = make_audit(make_subscribers_frame(1600), estimator=make_forest_pipeline(n_estimators=4), trees=2, folds=2)
    return diagnostics.to_json(audit, ["importance", "threshold"])


@pytest.mark.usefixtures("use_default_boosting")
def test_cluster_results_equal_local_results_after_losing_a_worker(tmp_path, monkeypatch):
    make_signal_frame(1500).to_csv(tmp_path / "t.csv", index=False)
    port = find_unused_port()
    address = f"tcp://127.0.0.1:{port}"
    loopback_flags = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    with ExitStack() as stack:
        wait_for_port(
            port, stack.enter_context(run_python_module("dask", "scheduler", "--port", port, *loopback_flags))
        )
        worker_command = ("dask", "worker", address, "--nthreads", 1, "--no-nanny", *loopback_flags)
        workers = [stack.enter_context(run_python_module(*worker_command)) for _ in range(2)]
        client = stack.enter_context(Client(address))
        client.wait_for_workers(2, timeout=60)
        flags = ("--target", "y", "--trees", 60, "--scheduler", address, "--json", tmp_path / "out.json")
        cli_process = stack.enter_context(
            run_python_module("diagnostics.cli", "run", tmp_path / "t.csv", *flags, stdout=subprocess.DEVNULL)
        )
        while min(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) < 4:
            assert cli_process.poll() is None
            time.sleep(0.05)
        workers[0].kill()
        assert cli_process.poll() is None
        assert cli_process.wait(120) == 0
        local_result = audit_user_estimator()
        with monkeypatch.context() as patch:
            patch.setattr(pool, "_pool", pool.WorkerPool(DaskBackend(address)))
            assert audit_user_estimator() == local_result
    expected = diagnostics.to_json(diagnostics.audit(tmp_path / "t.csv", "y", trees=60))
    assert json.loads((tmp_path / "out.json").read_text()) == expected


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{}", "nonsense://127.0.0.1:{}"])
def test_unreachable_scheduler_exits_with_input_error(capsys, monkeypatch, address):
    monkeypatch.setattr("diagnostics.runtime.cluster._CONNECT_TIMEOUT_SECONDS", 0.5)
    assert main(["run", "t.csv", "--target", "y", "--scheduler", address.format(find_unused_port())]) == 2
    assert "Cannot reach a Dask scheduler" in capsys.readouterr().err


def test_worker_with_different_sklearn_version_is_rejected():
    def fake_old_sklearn_version():
        get_installed_versions()["scikit-learn"] = "0.24"

    options = {"host": "127.0.0.1", "n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        existing_backend = DaskBackend(cluster.scheduler_address)
        client.run(fake_old_sklearn_version)
        for operation in (
            lambda: DaskBackend(cluster.scheduler_address),
            lambda: existing_backend.run_item(isinstance, DaskBackend, type),
        ):
            with pytest.raises(diagnostics.InputError, match=r"worker has scikit-learn 0\.24"):
                operation()
