"""Teaching a small network the answers that a run gives for its target."""
