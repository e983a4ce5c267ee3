"""Calls to vl-convert in a child process, because its JavaScript engine aborts under a virtual memory limit."""

import json
import subprocess
import sys
from functools import cache
from typing import Any

from diagnostics.errors import InputError

_CHILD_SCRIPT = """
import json, sys, vl_convert
convert = getattr(vl_convert, sys.argv[1])
json.dump([convert(**arguments) for arguments in json.load(sys.stdin)], sys.stdout)
"""


def _call_vl_convert(function_name: str, calls: list[dict[str, Any]]) -> list[str]:
    """Call `vl_convert.<function_name>` in one child process, once per dictionary of keyword arguments in `calls`."""
    command = [sys.executable, "-P", "-c", _CHILD_SCRIPT, function_name]
    process = subprocess.run(command, input=json.dumps(calls), capture_output=True, encoding="utf-8", errors="replace")
    if process.returncode:
        raise InputError(
            f"Cannot render the charts: vl-convert exited with status {process.returncode}. It reserves more virtual "
            "memory than `ulimit -v` usually allows. Raise that limit, or render the report from the saved audit "
            "on another machine."
        )
    return list(json.loads(process.stdout))


@cache
def get_javascript_bundle() -> str:
    """Return Vega, Vega-Lite and vega-embed as one script, safe to put inside a script element."""
    return _call_vl_convert("javascript_bundle", [{}])[0].replace("</script", "<\\/script")


def render_svgs(specs: list[dict[str, Any]]) -> list[str]:
    """Render each Vega-Lite specification as an SVG document, with external URLs disallowed."""
    calls = [{"vl_spec": spec, "allowed_base_urls": []} for spec in specs]
    return _call_vl_convert("vegalite_to_svg", calls) if calls else []
