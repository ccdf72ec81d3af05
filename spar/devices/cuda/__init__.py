"""The CUDA back end: NVRTC compiles, and CuPy copies and launches."""
