"""Finding and reading run folders, as far as that takes no torch."""
