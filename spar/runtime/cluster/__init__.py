"""Runs a stage on a Dask cluster. Dask places the batches, carries them, and redoes those that are lost."""
