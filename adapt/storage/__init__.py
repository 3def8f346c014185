"""Writing a run folder, and loading its models into torch."""
