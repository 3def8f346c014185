"""Saving a training loop's whole state, so that an interrupted one goes on exactly where it was."""

import json
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import nn

from uda.atomic import atomic_path

History = list[dict[str, float]]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    modules: nn.Module
    optimiser: torch.optim.Optimizer
    device: torch.device
    scaler: torch.GradScaler | None = None

    def save(self, step: int, history: History) -> None:
        tensors = {f"weights/{name}": value for name, value in self.modules.state_dict().items()}
        for index, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": value for name, value in state.items() if value is not None}
        tensors = {name: value.cpu().contiguous() for name, value in tensors.items()}
        tensors["random"] = torch.get_rng_state()
        if self.device.type != "cpu":  # dropout and augmentation draw from the device's own generator
            tensors[f"random/{self.device.type}"] = torch.get_device_module(self.device).get_rng_state(self.device)
        notes = {"loop": json.dumps([step, history])}
        if self.scaler:
            notes["scaler"] = json.dumps(self.scaler.state_dict())
        with atomic_path(self.path) as temporary:
            temporary.write_bytes(safetensors.torch.save(tensors, notes))

    def restore(self) -> tuple[int, History]:
        """The number of steps done, and their history. A checkpoint that is missing or damaged means starting over."""
        try:
            with safetensors.safe_open(self.path, "pt") as file:
                notes = file.metadata()
            tensors = safetensors.torch.load(self.path.read_bytes())
        except (FileNotFoundError, safetensors.SafetensorError):
            return 0, []
        step, history = json.loads(notes["loop"])
        torch.set_rng_state(tensors["random"])
        # The run may have begun on another kind of device.
        if (generator := tensors.get(f"random/{self.device.type}")) is not None:
            torch.get_device_module(self.device).set_rng_state(generator, self.device)
        if self.scaler and "scaler" in notes:
            self.scaler.load_state_dict(json.loads(notes["scaler"]))
        self.modules.load_state_dict({name: tensors[f"weights/{name}"] for name in self.modules.state_dict()})
        saved = self.optimiser.state_dict()
        for key, value in tensors.items():
            if not key.startswith("optimiser/"):
                continue
            _, index, name = key.split("/")
            # Fused optimisers walk a parameter and its moments in memory order, so their layouts must match.
            parameter = [p for group in self.optimiser.param_groups for p in group["params"]][int(index)]
            state = torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value
            saved["state"].setdefault(int(index), {})[name] = state
        self.optimiser.load_state_dict(saved)
        return step, history
