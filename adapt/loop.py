"""The one training loop, for every method, depth and device."""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from ..images import RunError
from ..infer.progress import SILENT, Reporter
from ..models.network import Tail
from .augment import AUGMENTATIONS
from .checkpoints import Checkpoint, History
from .domain import Domain
from .methods import Method, MethodFactory, Setup, Step
from .settings import SCHEDULES, Recipe

CHECKPOINT_SECONDS = 20.0
_LOG_EVERY = 10


@dataclass(frozen=True)
class Trainer:
    """Runs the stages of one job, and keeps their histories."""

    device: torch.device
    reporter: Reporter = SILENT
    checkpoints: Path | None = None
    watch: Callable[[Tail, float], None] | None = None
    """Called with the model and the progress each time the losses are logged."""
    history: dict[str, History] = field(default_factory=dict)

    def fit(
        self,
        stage: str,
        model: Tail,
        recipe: Recipe,
        source: Domain,
        target: Domain | None = None,
        factories: Sequence[MethodFactory] = (),
    ) -> None:
        """Train `model` in place: on the source's labels and, through the methods, on the target."""
        # Each stage has its own seed, so none depends on whether an earlier one was run or restored.
        torch.manual_seed(zlib.crc32(f"{recipe.seed} {stage}".encode()))
        methods = [factory(Setup(recipe, model, len(source.classes))) for factory in factories]
        modules = nn.ModuleList([model, *methods]).to(self.device).train()
        for layer in model.stages.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(memory_format=torch.channels_last)
        optimiser = make_optimiser(model, methods, recipe)
        rates = [group["lr"] for group in optimiser.param_groups]
        draw = _Batches(model, recipe, source, target, self.device)
        steps = recipe.steps_for(max(len(source), len(target) if target else 0))

        checkpoint = None
        if self.checkpoints:
            checkpoint = Checkpoint(self.checkpoints / f"{stage}.safetensors", modules, optimiser)
        done, history = checkpoint.restore() if checkpoint else (0, [])
        self.history[stage] = history
        saved = time.monotonic()
        with self.reporter.task(stage, steps - done) as advance:
            for index in range(done, steps):
                progress = index / steps
                for group, rate in zip(optimiser.param_groups, rates, strict=True):
                    group["lr"] = rate * SCHEDULES[recipe.schedule](progress)
                weight = recipe.target_weight(progress) if methods else 0.0
                losses = take_step(draw(progress, with_target=weight > 0), methods, optimiser, weight)
                advance(1)
                if (index + 1) % _LOG_EVERY and index + 1 < steps:
                    continue
                history.append({"step": index + 1} | {name: float(loss) for name, loss in losses.items()})
                if not all(map(math.isfinite, history[-1].values())):
                    raise _diverged(stage, index)
                if self.watch:
                    self.watch(model.eval(), (index + 1) / steps)
                    model.train()
                if checkpoint and time.monotonic() - saved > CHECKPOINT_SECONDS:
                    checkpoint.save(index + 1, history)
                    saved = time.monotonic()
        if not all(weight.isfinite().all() for weight in model.state_dict().values()):
            raise _diverged(stage, steps - 1)
        if checkpoint and done < steps and len(model.stages):  # a head alone is quicker to train again
            checkpoint.save(steps, history)
        modules.zero_grad()
        model.eval()


def take_step(
    step: Step, methods: Sequence[Method], optimiser: torch.optim.Optimizer, weight: float
) -> dict[str, Tensor]:
    """Update everything on the source loss plus the methods' terms, then run the methods' later phases."""

    def descend(loss: Tensor, parameters: Sequence[nn.Parameter] | None = None) -> None:
        optimiser.zero_grad()  # to None, and the optimiser leaves a parameter with no gradient alone
        loss.backward(inputs=parameters)
        optimiser.step()

    active = methods if weight > 0 else ()
    target_loss = torch.zeros((), device=step.labels.device)
    for method in active:
        target_loss = target_loss + method.loss(step)
    source_loss = step.source_loss
    descend(source_loss + sum(method.source_loss(step) for method in methods) + weight * target_loss)
    for method in active:
        for phase in method.phases(replace(step)):
            descend(weight * phase.loss, phase.parameters)
            target_loss = target_loss + phase.loss.detach()
    return {"source_loss": source_loss.detach(), "target_loss": target_loss.detach()}


def make_optimiser(model: Tail, methods: Sequence[Method], recipe: Recipe) -> torch.optim.Optimizer:
    new = [*model.head.parameters(), *(parameter for method in methods for parameter in method.parameters())]
    groups = [
        {"params": new, "lr": recipe.learning_rate},
        {"params": list(model.stages.parameters()), "lr": recipe.learning_rate * recipe.backbone_rate},
    ]
    if recipe.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=recipe.weight_decay)
    adam = torch.optim.AdamW if recipe.optimiser == "adamw" else torch.optim.Adam
    return adam(groups, weight_decay=recipe.weight_decay, fused=True)


class _Batches:
    """Draws with replacement: a batch is always full, and the random generator is the only state to save."""

    def __init__(self, model: Tail, recipe: Recipe, source: Domain, target: Domain | None, device: torch.device):
        self.model, self.recipe, self.source, self.target, self.device = model, recipe, source, target, device
        self.augment = AUGMENTATIONS[recipe.augment if source.holds_images else "none"]
        chances = 1 / source.labels.bincount()[source.labels] if recipe.balance_source else torch.ones(len(source))
        self.bounds = (chances.double().cumsum(0) / chances.double().sum())[:-1]

    def __call__(self, progress: float, *, with_target: bool) -> Step:
        size = self.recipe.batch_size
        picks = torch.searchsorted(self.bounds, torch.rand(size, dtype=torch.double))
        source = self.augment(self.source.take(picks, self.device))
        rows, plain, target = picks[:0], source[:0], source[:0]
        if self.target and with_target:
            rows = torch.randint(len(self.target), (size,))
            plain = self.target.take(rows, self.device)
            target = self.augment(plain)
        labels = self.source.labels[picks].to(self.device)
        return Step(self.model, self.recipe, progress, source, labels, target, plain, rows)


def _diverged(stage: str, index: int) -> RunError:
    return RunError(
        f"Training diverged: by step {index + 1} of '{stage}' the loss or the weights were not finite. "
        "No model was written. Try a lower learning_rate or --epsilon."
    )
