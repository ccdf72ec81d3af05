"""Runs pure loops inside the tasks of Apache Spark."""
