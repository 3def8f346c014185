"""Checks and timings for a GPU. docs/speed.md gives the command."""
