"""Where the model is off: the mean prediction against the mean outcome, in each level of a column."""
