"""LSD and the estimate, each against true accuracy, for the six unguarded models on every case of the suite."""

from pathlib import Path

from matplotlib.figure import Figure

from .cases import SUITE
from .tables import Results


def plot(results: Results, path: Path) -> None:
    models = [model for case in SUITE for model in results["ranking", case.name]]
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    lsd, estimate = figure.subplots(1, 2, sharey=True)
    for collapsed, style in ((False, {"c": "#3b6ea5", "s": 12}), (True, {"c": "#c0392b", "s": 30, "marker": "x"})):
        chosen = [model for model in models if model["collapsed"] == collapsed]
        truth, label = [100 * model["accuracy"] for model in chosen], "flagged as collapsed" if collapsed else "others"
        lsd.scatter([model["lsd"] for model in chosen], truth, alpha=0.7, **style)
        estimate.scatter([100 * model["estimate"] for model in chosen], truth, alpha=0.7, label=label, **style)
    estimate.axline((50, 50), slope=1, color="grey", linewidth=0.8)
    lsd.set(xlabel="LSD", ylabel="True accuracy, %")
    estimate.set(xlabel="Estimated accuracy, %")
    estimate.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110)
