"""Data-parallel functions that need no markers: thin layers over the launches of pure loops."""
