"""Learning from a few labelled target images, and choosing which to label. docs/labelling.md has the reasoning."""
