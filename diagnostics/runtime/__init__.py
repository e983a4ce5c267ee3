"""The shared worker pool, and the cached, prioritized and cancellable jobs that submit work to it."""
