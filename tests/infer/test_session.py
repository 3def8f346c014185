"""The paths that CUDA takes: on the CPU as far as that goes, and on a GPU where there is one."""

import json
import re
import shutil
import threading
from unittest import mock

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from uda.adapt import Trained, export
from uda.adapt.data.frozen_pass import FrozenPass, probe_images
from uda.images import InputError, open_images
from uda.infer import Predictor
from uda.infer.session import Session
from uda.infer.stream import GPU_BATCH, Record, stream
from uda.progress import SILENT

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def test_bound_buffers_and_several_threads_give_the_plain_answers(finished):
    session, threaded = Session(finished.onnx, "cpu"), Session(finished.onnx, "cpu", threads=2)
    for images in (probe_images(32, 5), probe_images(32, 4)[::2]):
        bound, shared = session.run_bound(images, "cpu"), threaded(images)
        for name, values in session(images).items():
            np.testing.assert_allclose([bound[name], shared[name]], [values] * 2, atol=1e-5)


def test_the_next_batch_is_decoded_while_the_gpu_has_this_one():
    next_loaded = threading.Event()

    def loader(number):
        if number == 2 * GPU_BATCH - 1:
            next_loaded.set()
        return Record(str(number), None, pixels=np.array([number]))

    def forward(batch):
        assert next_loaded.wait(30)
        return -batch

    records = stream(range(300), loader, forward, on_gpu=True)
    assert [record.outputs.item() for record in records] == [-number for number in range(300)]


def test_a_file_with_no_precision_and_no_statistics_opens(finished):
    model = onnx.load(finished.onnx)
    described = json.loads(next(entry.value for entry in model.metadata_props if entry.key == "uda"))
    del described["precision"]
    onnx.helper.set_model_props(model, {"uda": json.dumps(described)})
    onnx.save(model, "old.onnx")
    metadata = Predictor("old.onnx").metadata
    assert (metadata.precision, metadata.statistics) == ("fp32", None)


@pytest.mark.parametrize("name", ["model.ort", "caf\udce9.onnx"])
def test_a_file_opens_whatever_its_name(finished, name):
    try:
        shutil.copy(finished.onnx, name)
    except OSError:
        pytest.skip("this file system takes only UTF-8")
    assert Predictor(name).classes == ["across", "down", "rings"]


@needs_cuda
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_cuda_gives_the_cpus_answers(finished, patterns, precision):
    file = export(finished.run, "model.onnx", precision=precision).path
    gpu, cpu = (Predictor(file, device=device) for device in ("cuda", "cpu"))
    assert gpu.provider == "CUDAExecutionProvider"
    ours, theirs = ([row.confidence for row in one.predict([patterns.target] * 2)] for one in (gpu, cpu))
    assert ours == pytest.approx(theirs, abs=1e-3 if precision == "fp32" else 0.05)


@needs_cuda
def test_the_frozen_pass_on_cuda_gives_the_cpus_features(finished, patterns):
    def features(device):
        frozen = FrozenPass(Trained.load(finished.run).network, torch.device(device), SILENT)
        return torch.tensor(np.stack([r.outputs for r in frozen(open_images(patterns.target, labels=False))]))

    assert torch.cosine_similarity(features("cuda").float(), features("cpu").float()).min() > 0.99


@pytest.mark.parametrize(
    ("cause", "driver", "provider", "started"),
    [
        (r'without CUDA.*"onnxruntime-gpu\[cuda,cudnn\]"', 13, "CPU", None),
        (r"cannot run CUDA 13.*\[cuda,cudnn\]==1.23.2", 12, "CUDA", None),
        (r"libraries did not load.*\[cuda,cudnn\]", 13, "CUDA", "CPU"),
        ("no kernel image", 13, "CUDA", "CUDA"),
    ],
)
def test_a_gpu_that_cannot_be_used_means_the_cpu_or_an_error(cause, driver, provider, started, finished, monkeypatch):
    start, broken = onnxruntime.InferenceSession, mock.MagicMock()
    broken.get_providers.return_value = [f"{started}ExecutionProvider"]
    broken.run.side_effect = RuntimeError("no kernel image is available\nand a backtrace")
    monkeypatch.setattr("uda.infer.session._cuda_driver", lambda: driver)
    monkeypatch.setattr("onnxruntime.cuda_version", "13.0")
    monkeypatch.setattr("onnxruntime.preload_dlls", lambda: print("Failed to load libcublas"))
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: [f"{provider}ExecutionProvider"])
    monkeypatch.setattr(
        "onnxruntime.InferenceSession",
        lambda model, options, providers, **rest: broken if providers[1:] else start(model, options, providers, **rest),
    )
    session = Session(finished.onnx)
    assert re.search(cause, session.gpu_fault) and "\n" not in session.gpu_fault
    assert "pip" not in session.gpu_fault or "uninstall onnxruntime onnxruntime-gpu" in session.gpu_fault
    assert session(probe_images(32, 1))["probabilities"].shape == (1, 3)
    assert Session(finished.onnx, "cpu").gpu_fault is None
    with pytest.raises(InputError, match=cause):
        Session(finished.onnx, "cuda")


def test_the_graph_casts_its_bytes_first_as_tensorrt_needs(finished):
    assert [node.op_type for node in onnx.load(finished.onnx).graph.node if "images" in node.input] in (
        ["Cast"],
        ["Shape", "Cast"],
    )
