"""The CPU back end: one iteration in each vector lane, on every core, through llvmlite."""
