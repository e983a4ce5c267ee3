"""Audit, its Record, and the catalogue of analyses that it can run."""
