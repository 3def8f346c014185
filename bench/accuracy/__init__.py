"""Accuracy of the default recipe, and of the label-free score, on public benchmarks. See docs/benchmarks.md."""
