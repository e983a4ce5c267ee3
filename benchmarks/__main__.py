"""Run the named benchmarks and print Markdown tables. Timings are valid only on an otherwise idle machine."""

import argparse
import logging
from importlib import import_module

BENCHMARKS = (
    "speed",
    "grower",
    "dense",
    "first_verdict",
    "brought",
    "refits",
    "kernels",
    "reading",
    "features",
    "interaction",
    "quality",
    "traps",
    "changes",
    "advice",
    "faults",
    "guarantees",
    "intervals",
    "decisions",
    "growth",
    "largest",
    "load",
)

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; default: the first two")
logging.captureWarnings(True)
for name in parser.parse_args().names or BENCHMARKS[:2]:
    if name not in BENCHMARKS:
        parser.error(f"NAME={name!r} is not a benchmark. Choose from: {', '.join(BENCHMARKS)}.")
    print(f"\n## {name}\n", flush=True)
    import_module(f"benchmarks.{name}").main()
