"""The forest-audit command. main.py is its entry point."""
