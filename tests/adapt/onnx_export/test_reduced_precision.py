"""int8 and fp16, on graphs small enough to write out, and through the command line on a real run."""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

from uda.adapt import export, predict
from uda.adapt.data.frozen_pass import probe_images
from uda.adapt.onnx_export.conversion import to_onnx
from uda.adapt.onnx_export.fp16 import HalfPrecision
from uda.adapt.onnx_export.int8 import FixedScales, round_kernels
from uda.adapt.onnx_export.int8_weights import StoredWeights, is_depthwise
from uda.adapt.onnx_export.reduced_precision import narrow
from uda.images import InputError, Resize, RunError, decode
from uda.infer import Predictor
from uda.infer.session import Session, _start
from uda.models.network import Prefix
from uda.progress import SILENT

IMAGES = probe_images(16, 48)


def residual_network(*, offset=0.0, gain=1.0, tied=False):
    """Six convolutions. The second adds `offset` and the third takes it away, which leaves int8 no room for more."""
    random, nodes, constants = np.random.default_rng(0), [], {}

    def node(kind, *inputs, name=None, **settings):
        names = [part if isinstance(part, str) else f"constant{len(constants) + n}" for n, part in enumerate(inputs)]
        for constant, part in zip(names, inputs, strict=True):
            constants[constant] = None if isinstance(part, str) else part
        name = name or f"value{len(nodes)}"
        nodes.append(helper.make_node(kind, names, [name], name=name, **settings))
        constants.update({f"spare{len(constants) + n}": None for n in range(3)})
        return name

    def conv(value, side, inputs=16, bias=0.0, scale=1.0, name=None):
        weight = scale * random.normal(0, (2 / inputs) ** 0.5 / side, (16, inputs, side, side)).astype("f")
        shift = bias(weight) if callable(bias) else np.full(16, bias)
        return node("Conv", value, weight, shift.astype("f"), pads=[side // 2] * 4, name=name)

    value = node("Cast", node("Transpose", "images", perm=[0, 3, 1, 2]), to=onnx.TensorProto.FLOAT)
    value = node("Sub", node("Div", value, np.float32(64)), np.full((1, 3, 1, 1), 2, "f"))
    stem = node("MaxPool", node("Relu", conv(value, 3, inputs=3)), kernel_shape=[2, 2], strides=[2, 2])
    value = node("Relu", conv(conv(stem, 3, bias=offset, name="raised"), 1, bias=lambda w: -offset * w.sum((1, 2, 3))))
    value = node("Relu", conv(node("Relu", node("Add", conv(value, 3, name="middle"), stem)), 1, scale=gain))
    value = node("Relu", conv(value, 3, scale=1 / gain))
    embedding = node("Flatten", node("GlobalAveragePool", value), name="embedding")

    def finished(outputs):
        weights = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items() if v is not None]
        pixels = helper.make_tensor_value_info("images", onnx.TensorProto.UINT8, ["batch", 16, 16, 3])
        described = [helper.make_tensor_value_info(name, 1, ["batch", *shape]) for name, shape in outputs.items()]
        graph = helper.make_graph(nodes, "network", [pixels], described, weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
        return onnx.shape_inference.infer_shapes(model).SerializeToString()

    seen = Session(finished({"embedding": [16]}), "cpu")(IMAGES)["embedding"]
    _, _, directions = np.linalg.svd(seen - seen.mean(0))
    weight = (directions[-3:] * 1e5 if tied else directions[:3] / (seen @ directions[0]).std()).T
    logits = node("MatMul", node("Sub", embedding, seen.mean(0)), weight.astype("f"))
    node("ReduceMax", node("Softmax", logits, name="probabilities"), np.array([1]), keepdims=0, name="lsd")
    node("Identity", "lsd", name="confidence")
    return finished({"probabilities": [3], "lsd": [], "confidence": [], "embedding": [16]})


def embeddings(content, images=IMAGES):
    return Session(content, "cpu")(images)["embedding"]


def error(content, exact):
    return np.linalg.norm(embeddings(content) - embeddings(exact)) / np.linalg.norm(embeddings(exact))


def kernels(content):
    """What onnxruntime runs, once it has fused the graph."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "fused.onnx", 3
    onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load("fused.onnx").graph.node)


def test_convolutions_stay_in_bytes_from_first_to_last_and_cannot_overflow():
    exact = residual_network()
    narrower = FixedScales(exact, IMAGES[:16])
    narrowed = narrower(narrower.parts)
    assert 0 < error(narrowed, exact) < 0.02
    ran = kernels(narrowed)
    assert (ran["QLinearConv"], ran["QLinearAdd"], ran["QuantizeLinear"], ran["DequantizeLinear"]) == (6, 1, 1, 1)
    weights = [numpy_helper.to_array(weight) for weight in onnx.load_from_string(narrowed).graph.initializer]
    assert max(np.abs(weight).max() for weight in weights if weight.dtype == np.int8) == 64


def test_edge_filters_still_give_zero_on_a_flat_colour():
    weight = np.random.default_rng(0).normal(size=(16, 8, 3, 3)).astype("f")
    weight -= weight.mean(axis=(2, 3), keepdims=True)
    steps = np.abs(weight).max(axis=(1, 2, 3), keepdims=True) / 64
    whole = round_kernels(weight) / steps
    np.testing.assert_allclose(whole, np.rint(whole), atol=1e-4)
    assert np.abs(whole - weight / steps).max() < 1
    assert np.rint(weight / steps).sum(axis=(2, 3)).any() and not np.rint(whole).sum(axis=(2, 3)).any()


def test_onnxruntime_keeps_the_kernels_as_they_were_rounded():
    exact = residual_network()
    narrower = FixedScales(exact, IMAGES[:16])
    before, after = (
        {weight.name: numpy_helper.to_array(weight) for weight in onnx.load_from_string(content).graph.initializer}
        for content in (exact, narrower(narrower.parts))
    )
    for name in [name for name, weight in before.items() if weight.shape[2:] == (3, 3)]:
        stored = after[f"{name}_quantized"] * after[f"{name}_scale"][:, None, None, None]
        np.testing.assert_allclose(stored, round_kernels(before[name]), atol=1e-6)


def test_a_depthwise_network_stores_its_weights_in_bytes_and_rounds_no_feature_map():
    torch.manual_seed(0)
    stem = nn.Conv2d(3, 128, 3), nn.Conv2d(128, 128, 3, groups=128)
    prefix = Prefix(*stem, nn.Conv2d(128, 256, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    exact = to_onnx(prefix, 16, ["embedding"], portable=True).SerializeToString()
    assert is_depthwise(exact) and not is_depthwise(residual_network())
    narrower = StoredWeights(exact)
    stored = narrower(narrower.parts)
    assert len(stored) < len(exact) / 2
    assert "QuantizeLinear" not in {node.op_type for node in onnx.load_from_string(stored).graph.node}
    np.testing.assert_allclose(*(Session(graph, "cpu")(IMAGES)["embedding"] for graph in (stored, exact)), atol=5e-3)


def test_a_layer_that_is_left_out_really_runs_in_float():
    narrower = FixedScales(residual_network(), IMAGES[:16])
    assert kernels(narrower(set(narrower.parts) - {"middle"}))["QLinearConv"] == 5


def test_sensitive_layers_are_found_and_kept_in_float():
    exact = residual_network(offset=3000)
    narrower = FixedScales(exact, IMAGES[:16])
    narrowed, fidelity = narrow(exact, "int8", list(IMAGES), SILENT)
    assert error(narrowed, exact) < 0.02 < 0.2 < error(narrower(narrower.parts), exact)
    assert (fidelity.images, fidelity.float_share) == (32, pytest.approx(2 / 6))


def test_a_model_that_loses_too_much_is_refused_with_the_figures():
    with pytest.raises(RunError, match=r"loses too much in int8.*% of 32 images keep their fp32 label"):
        narrow(residual_network(tied=True), "int8", list(IMAGES), SILENT)


@pytest.mark.parametrize(("gain", "in_half"), [(1, 6), (2e4, 4)])
def test_fp16_leaves_out_what_would_overflow(gain, in_half):
    exact = residual_network(gain=gain)
    narrower = HalfPrecision(exact, IMAGES[:16])
    narrowed = narrower(narrower.parts)
    onnx.checker.check_model(narrowed, full_check=True)
    kinds = [
        w.data_type for w in onnx.load_from_string(narrowed).graph.initializer if w.dims[:1] == [16] and w.dims[1:]
    ]
    assert kinds.count(onnx.TensorProto.FLOAT16) == in_half
    assert 0 < error(narrowed, exact) < 0.002


def test_an_int8_file_gives_the_same_answers_in_floating_point_as_on_a_gpu():
    narrower = FixedScales(residual_network(), IMAGES[:16])
    narrowed = narrower(narrower.parts)
    expanded = _start(narrowed, ["CPUExecutionProvider"], 1, int8_kernels=False)
    np.testing.assert_allclose(expanded.run(["embedding"], {"images": IMAGES})[0], embeddings(narrowed), atol=0.01)


@pytest.fixture
def run(finished):
    """As if made from a user's modules, so that export starts from its model.onnx and spends no time converting."""
    folder = Path(shutil.copytree(finished.run, "run"))
    record = json.loads((folder / "run.json").read_text())
    record["architecture"]["backbone"] = "modules"
    (folder / "run.json").write_text(json.dumps(record))
    return folder


def test_predict_uses_what_was_just_exported_and_says_so(uda, finished, patterns):
    shutil.copytree(finished.run, "runs/one", ignore=shutil.ignore_patterns("*.onnx"))
    Path("runs/latest").write_text("runs/one")
    result = json.loads(uda("export", "--json", precision="int8").stdout)
    assert (result["path"], result["fidelity"]["images"]) == ("runs/one/model.int8.onnx", 30)
    done = uda("predict", device="cpu")
    assert "CPUExecutionProvider: runs/one/model.int8.onnx (int8)" in done.stderr
    assert not Path("runs/one/model.onnx").exists()
    labels = [row["label"] for row in csv.DictReader(done.stdout.splitlines())]
    assert labels == [row.label for row in Predictor(finished.onnx).predict(patterns.target)]


@pytest.mark.parametrize(("precision", "kernel"), [("int8", "MatMulIntegerToFloat"), ("fp16", "Cast")])
def test_a_narrowed_file_is_valid_and_no_image_depends_on_its_batch(run, patterns, precision, kernel):
    exported = export(run, "out.onnx", precision=precision)
    onnx.checker.check_model(exported.path, full_check=True)
    assert exported.size < (run / "model.onnx").stat().st_size * 0.8
    assert kernels(exported.path.read_bytes())[kernel] > 1
    assert (Predictor(exported.path).metadata.precision, Predictor(run).metadata.precision) == (precision, "fp32")
    pixels = np.stack([decode(file.read_bytes(), Resize(32)) for file in sorted(patterns.target.iterdir())[::9]])
    batch = np.concatenate([pixels, np.zeros_like(pixels), probe_images(32, 3)])
    session = onnxruntime.InferenceSession(exported.path, providers=["CPUExecutionProvider"])
    alone = np.concatenate([session.run(None, {"images": image[None]})[2] for image in pixels])
    np.testing.assert_allclose(session.run(None, {"images": batch})[2][:5], alone, atol=1e-5)


def test_the_last_export_is_served_and_the_fp32_file_is_never_replaced(run):
    original = (run / "model.onnx").stat()
    for precision in ("int8", "fp16", "fp32"):
        assert export(run, precision=precision).path == Predictor(run).path
        assert Predictor(run).metadata.precision == precision
    with pytest.raises(InputError, match="where the run keeps its fp32 model"):
        export(run, run / "model.onnx", precision="int8")
    assert (run / "model.onnx").stat().st_ino == original.st_ino


def test_rows_are_not_resumed_in_another_precision(run, patterns, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("uda.infer.output.writers.sealed_path", lambda *_, **__: (_ for _ in ()).throw(KeyboardInterrupt))
        predict(patterns.target, run, "out.csv")
    export(run, precision="int8")
    with pytest.raises(InputError, match="another model"):
        predict(patterns.target, run, "out.csv", resume=True)


def test_int8_asks_for_images_when_the_target_is_gone(run, patterns):
    record = json.loads((run / "run.json").read_text())
    record["inputs"]["target"] = ["/gone"]
    (run / "run.json").write_text(json.dumps(record))
    before = set(run.iterdir())
    with pytest.raises(InputError, match="Add --target"):
        export(run, precision="int8")
    with pytest.raises(InputError, match="16 or more different, readable images, and found 1"):
        export(run, precision="int8", target=[patterns.target / "down-00.png"] * 20)
    assert set(run.iterdir()) == before
    assert export(run, precision="int8", target=patterns.target).fidelity.images == 30
