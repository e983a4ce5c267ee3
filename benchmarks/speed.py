"""The run time of the CLI and the dashboard's time to a verdict, against the scikit-learn baseline."""

import tempfile
from pathlib import Path

from benchmarks.interaction import measure_verdict_latencies
from benchmarks.measure import measure_cli_command, measure_python_process, print_table
from benchmarks.sklearn_baseline import measure_baseline_seconds
from benchmarks.tables import build_training_matrix, generate_speed_tables, make_dense_table

CORE_STEPS = "models,depth,oob,importance,threshold"
WARM_UP_ARGUMENTS = ("-c", "from diagnostics.models.warm_up import warm_up_kernels; warm_up_kernels()")


def measure_speedup(name, frame, directory, tree_count):
    """Return a table row that compares the time of the core audit of `frame` in the CLI and in scikit-learn."""
    frame.to_csv(path := Path(directory) / "table.csv", index=False)
    arguments = ("run", path, "--target", frame.columns[-1], "--split", "random", "--trees", tree_count, "--only")
    seconds, megabytes = measure_cli_command(*arguments, CORE_STEPS)
    importance_seconds, _ = measure_cli_command(*arguments, "importance")
    baseline_seconds = measure_baseline_seconds(build_training_matrix(frame), tree_count)
    return {
        "table": name,
        "trees": tree_count,
        "notebook": sum(baseline_seconds.values()),
        "ours": seconds,
        "× faster": sum(baseline_seconds.values()) / seconds,
        "importance alone, × faster": (baseline_seconds["permutation"] + baseline_seconds["SHAP"]) / importance_seconds,
        "peak MB": megabytes,
    }


def main():
    with tempfile.TemporaryDirectory() as directory:
        cold_seconds, warm_seconds = (
            measure_python_process(*WARM_UP_ARGUMENTS, env={"NUMBA_CACHE_DIR": directory})[0] for _ in range(2)
        )
        print(f"Compiling the kernels on the first run: {cold_seconds - warm_seconds:.1f} s.\n")
        measure_python_process(*WARM_UP_ARGUMENTS)
        cases = [
            ("dense, 20,000 × 12", make_dense_table(20_000), 100),
            *((*table, 200) for table in generate_speed_tables()),
        ]
        rows = print_table(measure_speedup(name, frame, directory, tree_count) for name, frame, tree_count in cases)
    churn_baseline_seconds = rows[-1]["notebook"]
    print_table(
        {"verdict on screen, 50,000 rows": scenario, "seconds": seconds, "× faster": churn_baseline_seconds / seconds}
        for scenario, seconds in measure_verdict_latencies()
    )
