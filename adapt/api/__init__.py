"""The verbs of the Python API, a file each. `uda.adapt` exports them."""
