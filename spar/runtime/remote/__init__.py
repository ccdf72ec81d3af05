"""Runs a stage in other processes: spar's own, or those of any `concurrent.futures.Executor`."""
