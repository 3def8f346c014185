import json
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import safetensors.torch

from uda.adapt import evaluate, export
from uda.images import InputError
from uda.infer import Predictor


def edit_record(run, change):
    record = json.loads((run / "run.json").read_text())
    change(record)
    (run / "run.json").write_text(json.dumps(record))


@pytest.fixture
def run(finished):
    """Its source-only model is the shipped one with the first two classes swapped."""
    run = Path(shutil.copytree(finished.run, "run"))
    weights = safetensors.torch.load_file(run / "model.safetensors")
    head = {name: value for name, value in weights.items() if name.startswith("head.")}
    head |= {name: head[name][[1, 0, 2]] for name in ("head.classifier.weight", "head.classifier.bias")}
    safetensors.torch.save_file(head, run / "source-only.safetensors")
    edit_record(run, lambda record: record["result"].update(shipped="daln"))
    return run


def swapped(result):
    """The images fixed and broken, if the other model swaps the first two classes."""
    cells = [cell for cell in result.confusion if {cell.label, cell.predicted} <= {"across", "down"}]
    return tuple(sum(cell.count for cell in cells if (cell.label == cell.predicted) == same) for same in (True, False))


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("exported", [False, True])
def test_a_run_is_compared_with_its_source_only_model(run, patterns, tuned, exported):
    if not exported:
        (run / "model.onnx").unlink()
    if tuned:
        from uda.adapt import Trained

        edit_record(run, lambda record: record["architecture"].update(tune=1))
        head = safetensors.torch.load((run / "source-only.safetensors").read_bytes())
        tail = {name: value.clone() for name, value in Trained.load(run).network.tail().state_dict().items()}
        safetensors.torch.save_file(tail | head, run / "source-only.safetensors")
    shutil.copytree(patterns.labelled, "labelled")
    Path("labelled/across/across-03-empty.png").touch()
    result = evaluate("labelled", run, report="pages/evaluation.html")
    assert (result.comparison.fixed, result.comparison.broken) == swapped(result)
    assert (result.count, len(result.skipped)) == (45, 1)
    assert "Adapting helped" in Path("pages/evaluation.html").read_text(encoding="utf-8")


def test_an_exported_source_only_model_is_preferred(run, patterns):
    shutil.copy(run / "model.onnx", run / "source-only.onnx")
    result = evaluate(patterns.labelled, run)
    assert (result.comparison.source_only_accuracy, result.comparison.p_value) == (result.accuracy, 1)


def serve_a_lossy_file(run):
    """As int8 might be at its worst: it gives every class the next one's probability."""
    model = onnx.load(run / "model.onnx")
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = ["exact" if name == "probabilities" else name for name in names]
    model.graph.initializer.append(onnx.helper.make_tensor("order", onnx.TensorProto.INT64, [3], [1, 2, 0]))
    model.graph.node.append(onnx.helper.make_node("Gather", ["exact", "order"], ["probabilities"], axis=1))
    for entry in model.metadata_props:
        entry.value = entry.value.replace('"fp32"', '"int8"')
    onnx.save(model, run / "model.int8.onnx")
    (run / "exported").write_text("int8")


@pytest.mark.parametrize("source_only", ["weights", "file"])
def test_what_int8_loses_is_not_charged_to_adapting(run, patterns, source_only):
    """Adapting changed nothing here: the source-only model is the shipped one."""
    from uda.adapt import Trained

    exact = evaluate(patterns.labelled, run / "model.onnx").accuracy
    edit_record(run, lambda record: record["architecture"].update(tune=1))
    tail = {name: value.clone() for name, value in Trained.load(run).network.tail().state_dict().items()}
    safetensors.torch.save_file(tail, run / "source-only.safetensors")
    if source_only == "file":
        shutil.copy(run / "model.onnx", run / "source-only.onnx")
    serve_a_lossy_file(run)
    result = evaluate(patterns.labelled, run, report="e.html")
    assert result.accuracy < exact - 0.3
    assert (result.comparison.fixed, result.comparison.broken, result.comparison.adapted_accuracy) == (0, 0, exact)
    assert "compared in fp32" in Path("e.html").read_text(encoding="utf-8")


def test_a_run_with_nothing_to_compare_says_why(run, patterns):
    (run / "source-only.safetensors").unlink()
    assert "holds no source-only model" in evaluate(patterns.labelled, run).no_comparison
    edit_record(run, lambda record: record["result"].update(shipped="source-only"))
    assert "kept the source-only model" in evaluate(patterns.labelled, run).no_comparison


def test_a_run_is_evaluated_and_reported_without_torch(run, patterns):
    absent = "import sys; sys.modules.update(dict.fromkeys(['torch', 'timm', 'sklearn', 'matplotlib']))"
    command = [sys.executable, "-c", f"{absent}; from uda.cli.main import main; main()", "evaluate", patterns.labelled]
    done = subprocess.run([*command, "--model", run, "--json", "--report", "e.html"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["count"], result["comparison"]) == (45, None)
    assert sum(cell["count"] for cell in result["confusion"]) == 45
    for shown in (result["no_comparison"], done.stderr, Path("e.html").read_text(encoding="utf-8")):
        assert "needs the package 'torch'" in shown


@pytest.mark.parametrize("report", ["labels.csv", "run/report.html", "run/run.json/e.html"])
def test_the_report_never_replaces_what_matters(run, patterns, report):
    with pytest.raises(InputError, match="--report"):
        evaluate(patterns.labelled, run, report=report, overwrite=True)


def test_a_report_replaces_only_our_own_untouched_one(finished, patterns):
    page = Path("e.html")
    evaluate(patterns.source, finished.onnx, report=page)
    evaluate(patterns.labelled, finished.onnx, report=page)
    ours = page.read_bytes()
    page.write_bytes(edited := ours + b"<p>My notes")
    with pytest.raises(InputError, match="--overwrite"):
        evaluate(patterns.labelled, finished.onnx, report=page)
    assert page.read_bytes() == edited
    evaluate(patterns.labelled, finished.onnx, report=page, overwrite=True)
    assert page.read_bytes() == ours


def test_harm_names_the_way_back_which_can_be_undone(uda, run, patterns):
    for name, true_name in {"across": "down", "down": "across", "rings": "rings"}.items():
        shutil.copytree(patterns.labelled / name, f"labelled/{true_name}")
    harmed = evaluate("labelled", run)
    assert harmed.comparison.conclusion.endswith(f"uda export --source-only --model {run}")

    assert export(run, source_only=True).path == run / "source-only.onnx"
    restored = evaluate("labelled", run)
    assert (restored.accuracy, restored.comparison) == (harmed.comparison.source_only_accuracy, None)
    assert Predictor(run).source_only
    assert "the source-only model" in uda("predict", model=run).stderr

    (run / "source-only.onnx").rename("elsewhere.onnx")
    with pytest.raises(InputError, match="set back to its source-only model"):
        Predictor(run)
    export(run)
    assert evaluate("labelled", run) == harmed


def test_going_back_needs_a_source_only_model(run):
    (run / "source-only.safetensors").unlink()
    with pytest.raises(InputError, match="holds no source-only model"):
        export(run, source_only=True)
