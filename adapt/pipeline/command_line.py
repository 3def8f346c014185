"""The shell command that repeats a job."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from uda.adapt.config.own_model import OwnModules, OwnWeights
from uda.adapt.pipeline.job import FLAGS, Job
from uda.infer.runs.folder import nearby

_READING = {"config": "dataset_config"}


def command(job: Job) -> str:
    described = job.describe()
    words = ["uda", "adapt" if job.target else "train"]
    if isinstance(job.model, OwnWeights):
        own = described["model"]
        words += _flags(
            own | {name: nearby(own[name]) for name in ("weights", "classes") if isinstance(own[name], str)}
        )
    elif job.model and not isinstance(job.model, OwnModules):
        words += ["--model", nearby(described["model"])]
    for role in ("source", "target"):
        words += [word for location in described[role] for word in (f"--{role}", nearby(location))]
    flagged = {
        name: value for name, value in job.settings.items() if name in FLAGS or (name == "method" and job.target)
    }
    words += _flags(flagged | {"recipe": None if job.recipe_name == "default" else job.recipe_name})
    words += _flags({"backbone_weights": job.backbone_weights and nearby(described["backbone_weights"])})
    words += _flags({_READING.get(name, name): value for name, value in described["options"].items()})
    line = shlex.join(words)
    others = {name: value for name, value in job.settings.items() if name not in (*FLAGS, "method")}
    if toml := [f"{name} = {json.dumps(value)}" for name, value in others.items() if value is not None]:
        line += f" --config <(printf '%s\\n' {shlex.join(toml)})"
    listed_classes = isinstance(job.model, OwnWeights) and not isinstance(described["model"]["classes"], str)
    if job.own_method or isinstance(job.model, OwnModules) or listed_classes:
        return f"# Started from Python, with objects that a command cannot name. The nearest command is:\n{line}"
    return line


def _flags(values: Mapping[str, Any]) -> list[str]:
    texts = {name: ",".join(map(str, value)) if isinstance(value, list) else value for name, value in values.items()}
    return [
        word for name, text in texts.items() if text is not None for word in (f"--{name.replace('_', '-')}", str(text))
    ]
