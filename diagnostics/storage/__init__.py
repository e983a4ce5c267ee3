"""The saved-audit file, the encrypted store, and migrations from released formats."""
