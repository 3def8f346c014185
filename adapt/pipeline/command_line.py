"""The shell command that repeats a job."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from uda.adapt.config.own_model import OwnWeights
from uda.adapt.pipeline.job import FLAGS, Job
from uda.images import ReadOptions
from uda.infer.runs.folder import nearby

_READING = {"config": "dataset_config"}


def command(job: Job) -> str:
    inputs, own = job.describe(), job.model.describe() if isinstance(job.model, OwnWeights) else {}
    words = ["uda", "adapt" if job.target else "train"]
    words += flags(own | {name: nearby(own[name]) for name in ("weights", "classes") if isinstance(own.get(name), str)})
    if isinstance(inputs.model, str):
        words += ["--model", nearby(inputs.model)]
    words += input_flags(source=inputs.source, target=inputs.target, labels=inputs.labels)
    words += [word for name in inputs.new_classes for word in ("--new-class", name)] + ["--unknown"] * inputs.unknown
    words += class_mix_flag(inputs.class_mix)
    flagged = {
        name: value for name, value in job.settings.items() if name in FLAGS or (name == "method" and job.target)
    }
    words += flags(flagged | {"recipe": None if job.recipe_name == "default" else job.recipe_name})
    words += flags({"backbone_weights": inputs.backbone_weights and nearby(inputs.backbone_weights)})
    words += reading_flags(inputs.options)
    line = shlex.join(words)
    others = {name: value for name, value in job.settings.items() if name not in (*FLAGS, "method")}
    if toml := [f"{name} = {json.dumps(value)}" for name, value in others.items() if value is not None]:
        line += f" --config <(printf '%s\\n' {shlex.join(toml)})"
    if job.in_memory or isinstance(own.get("classes"), list):
        return f"# Started from Python, with objects that a command cannot name. The nearest command is:\n{line}"
    return line


def input_flags(**inputs: Sequence[str]) -> list[str]:
    return [word for name, locations in inputs.items() for one in locations for word in (f"--{name}", nearby(one))]


def class_mix_flag(mix: Mapping[str, float] | str | None) -> list[str]:
    return flags({"class_mix": [f"{name}={mix[name]}" for name in mix] if isinstance(mix, Mapping) else mix})


def reading_flags(options: ReadOptions) -> list[str]:
    return flags({_READING.get(name, name): value for name, value in asdict(options).items()})


def flags(values: Mapping[str, Any]) -> list[str]:
    texts = {name: ",".join(map(str, value)) if isinstance(value, list) else value for name, value in values.items()}
    return [
        word for name, text in texts.items() if text is not None for word in (f"--{name.replace('_', '-')}", str(text))
    ]
