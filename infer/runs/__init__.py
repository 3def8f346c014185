"""Finding a run folder, and the exported file that it is served from."""
