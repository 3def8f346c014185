"""One job from its images to its finished run folder."""

import importlib.metadata
import time
from dataclasses import asdict
from pathlib import Path

import torch

from ..images import InputError, Resize, RunError, class_names
from ..infer.metadata import Metadata
from ..infer.progress import Reporter
from ..infer.reference import MOST_IMAGES
from ..infer.runs import RECORD, RUN_FORMAT, SOURCE_ONLY_WEIGHTS
from ..models.backbones import check_backbone
from ..models.heads import HEADS
from ..models.network import Architecture, Network
from ..models.small import SMALL_NETWORKS
from .choice import choose
from .devices import pick_device
from .frozen import FrozenPass, weights_digest
from .guard import fit
from .job import Job
from .loop import Trainer
from .methods import find_methods
from .settings import Recipe
from .sides import Side, summary
from .survey import survey
from .trained import Trained, save_weights
from .workspace import Workspace, write_json

_LIBRARIES = ("uda-vision", "torch", "timm", "onnx", "numpy", "Pillow")


def execute(job: Job, workspace: Workspace, device: str, reporter: Reporter, started: float) -> None:
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):  # the caller's generators are not ours
        try:
            _execute(job, workspace, pick_device(device), reporter, started)
        except (MemoryError, RuntimeError) as error:
            if not isinstance(error, MemoryError | torch.OutOfMemoryError) and "allocate" not in str(error):
                raise
            raise RunError("Out of memory. Try a smaller --batch-size or --image-size, or --tune head.") from error


def _execute(job: Job, workspace: Workspace, device: torch.device, reporter: Reporter, started: float) -> None:
    asked = job.recipe
    methods = [job.own_method] if job.own_method else find_methods(asked.method)
    if asked.backbone != "auto":
        check_backbone(asked.backbone)
    if asked.head not in HEADS:
        raise InputError(f"Unknown head '{asked.head}'. Choose from {', '.join(HEADS)}.")
    found = survey(job.source, "the source", reporter)
    classes = class_names(map(str, found.members))
    seen = survey(job.target, "the target", reporter) if job.target else None

    def build(recipe: Recipe) -> Network:
        assert recipe.image_size and recipe.tune != "auto"
        if recipe.backbone in SMALL_NETWORKS and recipe.tune != "all":
            raise InputError(f"{recipe.backbone} has no pretrained weights, so it needs --tune all.")
        torch.manual_seed(recipe.seed)
        resize = Resize(recipe.image_size)
        architecture = Architecture(recipe.backbone, recipe.head, resize, recipe.tune, recipe.crop_fraction)
        return Network(architecture, len(classes), pretrained=True, weights=job.backbone_weights)

    recipe, network, choice = choose(job, found, build, Trainer(device, reporter))
    reporter.note(f"Network: {choice}")
    frozen = FrozenPass(network, device, reporter)

    # The guard works on a sample of a large target, so the rest need not go through the backbone.
    target_side = Side.read(seen, "target", MOST_IMAGES if recipe.guard else None, frozen, reporter) if seen else None
    source_side = Side.read(found, "source", None, frozen, reporter)
    source, target = source_side.domain, target_side.domain if target_side else None
    if lost := [name for name in classes if name not in source.classes]:
        raise InputError(f"No image of the source's class '{lost[0]}' can be read. Repair or remove that class.")
    for line in summary(source_side, target_side):
        reporter.note(line)

    domains = {"source": source} | ({"target": target} if target else {})
    fingerprints = {role: domain.fingerprint for role, domain in domains.items()}
    trainer = Trainer(device, reporter, workspace.checkpoints(repr((fingerprints, recipe, weights_digest(network)))))
    outcome = fit(network.tail(), recipe, methods, source, target, trainer)
    skipped = [{"file": name, "cause": cause} for domain in domains.values() for name, cause in domain.skipped]

    def write(folder: Path) -> None:
        metadata = Metadata(source.classes, network.architecture.resize, outcome.statistics)
        entries = Trained(network, metadata, recipe.epsilon).save(folder)
        if outcome.source_only:
            save_weights(outcome.source_only.state_dict(), folder / SOURCE_ONLY_WEIGHTS)
        write_json(folder / "history.json", trainer.history)
        write_json(folder / "skipped.json", skipped)
        result = {"method": asked.method, "shipped": outcome.shipped, "choice": choice, "verdict": outcome.verdict}
        for prefix, figures in (("", outcome.figures), ("source_only_", outcome.source_only_figures)):
            result |= {prefix + name: value for name, value in asdict(figures).items()} if figures else {}
        record = {
            "format": RUN_FORMAT,
            "result": result | {"skipped": len(skipped), "seconds": round(time.monotonic() - started, 1)},
            "inputs": job.describe(),
            "fingerprints": fingerprints,
            "settings": asdict(recipe),
            "device": device.type,
            "frozen_precision": frozen.precision if network.frozen else None,
            "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
        }
        write_json(folder / RECORD, record | entries)

    workspace.finish(write)
