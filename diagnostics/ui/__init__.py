"""The dashboard's sessions, background work and shared widgets."""
