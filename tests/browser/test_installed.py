"""Test the built wheel outside the source checkout."""

import subprocess
import sys
import zipfile

import psutil

from tests.browser.driver import RESULT_PAGE_TITLES, DashboardDriver, run_server
from tests.helpers import REPOSITORY_ROOT, make_signal_frame


def test_wheel_serves_every_page_on_loopback_only(browser, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=REPOSITORY_ROOT, check=True
    )
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    make_signal_frame(120).to_csv(tmp_path / "t.csv", index=False)
    launch_code = "import sys, diagnostics.cli.main as cli; assert 'site' in cli.__file__; sys.exit(cli.main())"
    server_options = {
        "command": [sys.executable, "-c", launch_code],
        "env": {"PYTHONPATH": str(tmp_path / "site")},
        "cwd": tmp_path,
    }
    with run_server("t.csv", **server_options) as process:
        driver = DashboardDriver(browser, f"{process.url}/Report")
        for page_title in RESULT_PAGE_TITLES:
            driver.visit_page(page_title)
            assert driver.headline
            driver.count_rendered_charts()
        connections = psutil.Process(process.pid).net_connections()
        addresses = [address for connection in connections for address in (connection.laddr, connection.raddr)]
        assert {address.ip for address in addresses if address} == {"127.0.0.1"}
        assert driver.list_external_requests(process.url) == []
