"""The comparison of the audited model with challengers, which are other models' score columns."""
