"""Choosing target images for a person to label, and the page on which they do it."""
