"""Writing predictions."""
