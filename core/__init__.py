"""uda adapts image classifiers to new domains. The verbs are in `uda.adapt`, and serving is in `uda.infer`.

This folder installs as `uda` itself, and holds what every other package uses.
"""

__version__ = "0.2.0.dev0"
