"""A Python function and sample values become typed IR. Nothing here knows a device."""
