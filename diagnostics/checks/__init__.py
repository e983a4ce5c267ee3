"""Checks that turn analysis results into findings. Each check is one module; `registry` lists and runs them."""
