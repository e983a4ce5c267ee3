"""The time and memory of a full audit of 500,000 rows, with the default 200 trees."""

from benchmarks.growth import measure_time_and_memory
from benchmarks.measure import print_table
from benchmarks.tables import make_dense_table


def main():
    print_table([measure_time_and_memory("dense, 500,000 × 20", make_dense_table(500_000, 20))])
