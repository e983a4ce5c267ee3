"""Which rows the model will meet: the score on shuffled rows, on new groups, and going forward in time."""
