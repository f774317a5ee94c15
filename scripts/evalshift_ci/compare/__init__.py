"""Derived runs: choose rows, write a run, have the CLI judge it."""
