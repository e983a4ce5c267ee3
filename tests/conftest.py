import gc
import os

import pytest

from diagnostics.data.samples import SAMPLES, churn
from diagnostics.models.estimator import built_in

_DEFAULT_BOOSTING_ITERATION_COUNT = built_in.BOOSTING_ITERATION_COUNT
TASK_TABLES = {
    "binary": lambda: churn(700, 1),
    "multiclass": lambda: SAMPLES[2].make().query("digit < 4").iloc[:400, -25:],
    "regression": SAMPLES[3].make,
}


def pytest_collection_finish():
    """Freeze the imported objects, so that the garbage collector does not repeatedly traverse millions of them."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Report a skipped test as failed in CI, where every optional dependency must be present."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Tests may not skip in CI: {report.longrepr}"
    return report


@pytest.fixture(params=TASK_TABLES, scope="session")
def task_table(request):
    """Return a small frame for each task, with the target in the last column."""
    return TASK_TABLES[request.param]()


@pytest.fixture(autouse=True, scope="session")
def isolate_store_directory(tmp_path_factory):
    """Point the store at a temporary directory, so that tests never touch the user's own store."""
    os.environ["FOREST_AUDIT_STORE"] = str(tmp_path_factory.mktemp("store"))


@pytest.fixture(autouse=True, scope="session")
def shorten_boosting():
    """Fit few boosting iterations, as tests fit few trees. Every audit's checks cross-validate boosting."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(built_in, "BOOSTING_ITERATION_COUNT", 10)
        yield


@pytest.fixture
def use_default_boosting(monkeypatch):
    """Undo `shorten_boosting`, for a test of boosting's scores or one that compares with a subprocess."""
    monkeypatch.setattr(built_in, "BOOSTING_ITERATION_COUNT", _DEFAULT_BOOSTING_ITERATION_COUNT)
