"""Several processes, started by the real torchrun. Run as a script, this file is one of them."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from uda.adapt import adapt, train
from uda.adapt.config.paper_recipes import SRDA_DIGITS
from uda.adapt.data.features import Features
from uda.adapt.hardware.process_group import SINGLE_PROCESS, join_process_group
from uda.adapt.methods import find_methods
from uda.adapt.training.loop import Trainer
from uda.models.heads import HEADS
from uda.models.network import Tail

METHODS = ("srda-g", "srda-f-image", "daln", "mcd")


def gradients(method, processes, device):
    """Of each phase of one step, for a batch that does not split evenly. On CPUs, batch norm rules out splitting."""
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(8) if device.type == "cuda" or method == "mcd" else nn.GroupNorm(2, 8)
    stages = [nn.Conv2d(3, 8, 5, stride=4), norm, nn.ReLU(), nn.Flatten()]
    model = Tail(stages, HEADS["digits"](8 * 6 * 6, 3), channels_last=False)
    pixels = torch.randint(256, (40, 28, 28, 3), dtype=torch.uint8)
    source = Features(pixels, torch.arange(20), torch.arange(20) % 3, classes=list("abc"))
    target = Features(pixels // 2, torch.arange(20, 40), torch.empty(0))
    recipe = replace(SRDA_DIGITS, method=method, steps=2, batch_size=13, optimiser="sgd", learning_rate=1e-12)
    recipe = replace(recipe, joint_batches=method == "daln")  # the second step has a reversal of some weight
    found = []

    def record(*_):
        found.append(torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None]).cpu())

    with register_optimizer_step_post_hook(record):
        trainer = Trainer(device, processes=processes)
        trainer.spread(model, recipe)
        assert bool(model.run_stages) == (processes.size > 1 and (device.type == "cuda" or method != "mcd"))
        trainer.fit("Training", model, recipe, source, target, find_methods(method))
    return [*found, torch.cat([state.flatten() for state in norm.state_dict().values()]).cpu()]


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launcher, "--nproc-per-node", "2", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done


two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")


@pytest.mark.parametrize(("device", "tolerance"), [("cpu", 1e-3), pytest.param("cuda", 0.2, marks=two_gpus)])
def test_two_processes_give_the_gradients_of_one_with_the_joined_batch(device, tolerance, patterns):
    torchrun(__file__, device, patterns.source)
    assert json.loads(Path("second/run.json").read_text())["processes"] == 2
    for method in METHODS:
        expected = gradients(method, SINGLE_PROCESS, torch.device(device))
        for rank in (0, 1):
            found = safetensors.torch.load_file(f"{method}-{rank}.safetensors")
            assert len(found) == len(expected) >= 3
            for phase, gradient in enumerate(expected):
                assert (found[str(phase)] - gradient).norm() < tolerance * gradient.norm(), (method, phase)


def test_the_command_under_torchrun_writes_one_run_like_that_of_one_process(patterns, tiny_backbone):
    options = tiny_backbone("test_resnet") | {"tune": 1, "steps": 6, "batch_size": 8, "device": "cpu"}
    flags = [word for name, value in options.items() for word in (f"--{name.replace('_', '-')}", value)]
    done = torchrun(
        "-m", "uda.cli", "adapt", "--source", patterns.source, "--target", patterns.target, "--json", *flags
    )
    [run] = [folder for folder in Path("runs").iterdir() if folder.is_dir()]
    assert json.loads(done.stdout)["run"] == str(run)
    assert done.stderr.count("Source: 60 images") == 1

    alone = adapt(patterns.source, patterns.target, **options).run
    ours, theirs = (json.loads((folder / "run.json").read_text()) for folder in (run, alone))
    assert (ours["processes"], ours["fingerprints"]) == (2, theirs["fingerprints"])
    assert ours["result"]["lsd"] == pytest.approx(theirs["result"]["lsd"], abs=0.02)


if __name__ == "__main__":
    processes, device = join_process_group(torch.device(sys.argv[1]))
    for method in METHODS:
        phases = {str(phase): gradient for phase, gradient in enumerate(gradients(method, processes, device))}
        safetensors.torch.save_file(phases, f"{method}-{processes.rank}.safetensors")
    # Two runs in one launch, the second from the first and with no source.
    options = {"steps": 5, "device": sys.argv[1]}
    first = train(sys.argv[2], backbone="small-cnn", **options)
    adapt(target=sys.argv[2], model=first.run, out="second", **options)
