"""Proposed changes of unit for a numeric column, ranked by how well they restore its distribution."""

from dataclasses import replace

import numpy as np

from diagnostics.analyses.changes.repairs import Repair
from diagnostics.analyses.changes.samples import ColumnSample
from diagnostics.metrics import Array

# Between decimal prefixes; units of time; and imperial and metric units of length, area, mass, volume and speed.
_KNOWN_FACTORS = (
    *(10, 100, 1000, 1e4, 1e6),
    *(7, 12, 24, 52, 60, 365, 3600),
    *(1.609, 2.205, 2.54, 3.281, 3.6, 3.785, 10.76, 25.4, 28.35),
)
# (the current unit, the reference unit, divisor, offset)
_TEMPERATURE_CONVERSIONS = (
    ("Fahrenheit", "Celsius", 1.8, 32),
    ("Celsius", "Fahrenheit", 1 / 1.8, -32 / 1.8),
    ("kelvins", "Celsius", 1, 273.15),
    ("Celsius", "kelvins", 1, -273.15),
)
# Of the weather, rooms and bodies. A column outside its unit's range is not taken for a temperature.
_TEMPERATURE_RANGES = {"Celsius": (-60, 60), "Fahrenheit": (-76, 140), "kelvins": (213, 333)}
_QUANTILE_LEVELS = np.linspace(0.01, 0.99, 50)
_MAX_PROPOSAL_COUNT = 4  # bounds the number of predictions
# The remaining thresholds are judgements.
_MIN_FACTOR = 1.5  # prices and populations move by less
_MAX_RESTORED_DISTANCE = 0.25  # relative to the spread of the reference quantiles
_DISTANCE_REDUCTION = 2  # the factor by which a repair must shorten the distance to the reference


def compute_quantiles(sample: ColumnSample) -> Array:
    """Return evenly spaced quantiles of the finite values of `sample`, without its extreme tails."""
    finite_sample = sample.select_rows(np.isfinite(sample.values.to_numpy(float, na_value=np.nan)))
    return np.asarray(finite_sample.compute_quantiles(_QUANTILE_LEVELS), float)


def compute_distance(quantiles: Array, reference_quantiles: Array) -> float:
    """Return the Wasserstein distance between two distributions, relative to the reference's spread. NaN if none."""
    spread = np.abs(reference_quantiles - np.median(reference_quantiles)).mean()
    return float(np.abs(quantiles - reference_quantiles).mean() / spread) if spread else np.nan


def is_distribution_restored(before: Array, after: Array, reference_quantiles: Array) -> bool:
    """Return whether the quantiles `after` a repair are close to the reference's, or much closer than `before` it."""
    max_distance = max(_MAX_RESTORED_DISTANCE, compute_distance(before, reference_quantiles) / _DISTANCE_REDUCTION)
    return compute_distance(after, reference_quantiles) <= max_distance


def propose_unit_changes(reference: ColumnSample, current: ColumnSample) -> list[Repair]:
    """Return the changes of unit that bring `current` much closer to `reference`, the likeliest first.

    One that does not restore the column, as in a later season, is proposed only if no real shift would resemble it.
    """
    if reference.values.dtype.kind not in "if":
        return []
    reference_quantiles, quantiles = compute_quantiles(reference), compute_quantiles(current)
    if not (np.ptp(reference_quantiles) > 0 and np.ptp(quantiles) > 0):
        return []
    estimate = _build_rescaling(np.abs(quantiles).mean() / np.abs(reference_quantiles).mean())
    distances = {
        repair: compute_distance(repair.convert_values(quantiles), reference_quantiles)
        for repair in (*_list_known_conversions(reference_quantiles), estimate)
        if repair.offset or repair.factor >= _MIN_FACTOR
    }
    max_distance = compute_distance(quantiles, reference_quantiles) / _DISTANCE_REDUCTION
    max_restored_distance = min(_MAX_RESTORED_DISTANCE, _DISTANCE_REDUCTION * min(distances.values()))
    proposals = [
        replace(repair, restores_column=distances[repair] <= max_restored_distance)
        for repair in sorted(distances, key=lambda repair: (repair is estimate, distances[repair]))
        if distances[repair] < max_distance
    ]
    plausible = [repair for repair in proposals if repair.restores_column or not repair.could_be_real_shift]
    return sorted(plausible, key=lambda repair: not repair.restores_column)[:_MAX_PROPOSAL_COUNT]


def _list_known_conversions(reference_quantiles: Array) -> list[Repair]:
    temperatures = [
        Repair(f"looks rescaled: it fits {unit}, where the audited rows fit {reference_unit}", False, divisor, offset)
        for unit, reference_unit, divisor, offset in _TEMPERATURE_CONVERSIONS
        if (reference_quantiles == reference_quantiles.clip(*_TEMPERATURE_RANGES[reference_unit])).all()
    ]
    return [*temperatures, *(_build_rescaling(factor**power) for factor in _KNOWN_FACTORS for power in (1, -1))]


def _build_rescaling(divisor: float) -> Repair:
    factor_text = f"{float(f'{max(divisor, 1 / divisor):.3g}'):,.10g}"
    comparison = "as large as" if divisor > 1 else "smaller than"
    return Repair(f"looks rescaled: its values are about {factor_text} times {comparison} before", False, divisor)
