"""How often a run, which has exported nothing, gives its target the label that its fp32 file would."""

import argparse
import tempfile
from contextlib import chdir
from pathlib import Path

from uda.adapt import adapt, export
from uda.adapt.storage.run_classifier import RunClassifier
from uda.images import open_images
from uda.infer.predictor import Predictor
from uda.progress import SILENT

# Those whose classes are most alike.
PAIRS = ("thermal/night/day", "solar_cells/mono/poly", "blood_cells/bccd/tecom", "aerial/eurosat/rsscn7")


def agreement(source: Path, target: Path) -> float:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        run, images = adapt(source, target, device="cpu").run, open_images(target, labels=False)
        models = RunClassifier(run, "cpu", SILENT), Predictor(export(run, "model.onnx").path, device="cpu")
        ours, exact = (
            [record.outputs.probabilities.argmax() for record in model.records(images) if record.outputs]
            for model in models
        )
    return sum(one == other for one, other in zip(ours, exact, strict=True)) / len(exact)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy.agreement", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds <set>/<domain>/<class>/<image>")
    parser.add_argument("--pairs", nargs="+", default=PAIRS, metavar="SET/SOURCE/TARGET")
    options = parser.parse_args()
    print("| Pair | Same label, % |\n|---|---|")
    for name, source, target in (pair.split("/") for pair in options.pairs):
        root = options.data.absolute() / name
        print(f"| {name}: {source}→{target} | {100 * agreement(root / source, root / target):.1f} |", flush=True)


if __name__ == "__main__":
    main()
