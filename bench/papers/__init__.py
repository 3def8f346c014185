"""The papers' tables and studies. docs/methods.md gives the commands."""
