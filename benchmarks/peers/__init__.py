"""The same jobs in other libraries, a module for each, so that a missing library skips only its own rows."""
