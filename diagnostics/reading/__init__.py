"""Parse file bytes or a DataFrame into a typed Table."""
