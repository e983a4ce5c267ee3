"""Settings, their option types, resource limits and package versions."""
