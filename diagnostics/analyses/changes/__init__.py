"""Drift analysis: how current data differs from an audit's reference data, and how that affects its model.

shifts.py describes the shift of one column, and table_shifts.py that of every column in the context of the others.
units.py and label_swaps.py propose repairs, and repair_trials.py keeps those that the model's response confirms.
effects.py applies each shift to labeled reference rows and measures the model's response; columns.py ranks by that.
outcomes.py scores labeled new rows, and target_repairs.py tries other codings of their target.
rows.py combines all of these to compare an audit with new rows, and audits.py compares two audits.
"""
