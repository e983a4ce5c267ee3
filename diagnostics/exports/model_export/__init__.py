"""Export of the audited built-in model, with a script that scores new rows without this package.

`archive.py` builds the zip from `estimator.py` (model.skops), `schema.py` (model.json) and a verbatim copy of
`predict.py`, which therefore must not import `diagnostics`.
"""
