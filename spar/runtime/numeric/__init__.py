"""Compiles the plain numeric loops of a replicated stage, which then run without the GIL."""
