"""The one training loop, for every method, depth and device."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from uda.adapt.config.settings import SCHEDULES, Recipe
from uda.adapt.data.features import Features
from uda.adapt.hardware.devices import training_on
from uda.adapt.hardware.process_group import SINGLE_PROCESS, ProcessGroup
from uda.adapt.methods import Method, MethodFactory, Setup, Step
from uda.adapt.training.batches import Batches
from uda.adapt.training.checkpoints import Checkpoint, History
from uda.adapt.training.data_parallel import Sharded
from uda.errors import InputError, RunError
from uda.models.network import Tail
from uda.progress import SILENT, Reporter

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
    processes: ProcessGroup = SINGLE_PROCESS
    history: dict[str, History] = field(default_factory=dict)

    def saving_to(self, folder: Path) -> "Trainer":
        """A new trainer, which resumes from the main process's checkpoints in `folder`."""
        if self.processes.size > 1:
            files = self.processes.broadcast({file.name: file.read_bytes() for file in folder.iterdir()})
            for name, content in files.items() if self.processes.rank else ():
                (folder / name).write_bytes(content)
        return replace(self, checkpoints=folder, history={})

    def spread(self, model: Tail, recipe: Recipe) -> None:
        """From now on, run the model's stages split over the processes, or compiled if the recipe asks for that."""
        if not len(model.stages):
            return
        if recipe.batch_size < self.processes.size:
            raise InputError(f"A batch of {recipe.batch_size} cannot be split over {self.processes.size} processes.")
        if self.processes.size > 1:
            # torch shares batch norm's statistics between GPUs only. Without that, each process takes the whole batch.
            if self.device.type == "cuda" or set(model.batch_norms()).isdisjoint(model.stages.modules()):
                model.run_stages = Sharded(model.stages, self.processes)
        elif recipe.compile:  # only training repeats one shape often enough to pay for it
            compiled = torch.compile(model.stages, dynamic=False)
            model.run_stages = lambda inputs: (compiled if model.training else model.stages)(inputs)

    def fit(
        self,
        description: str,
        model: Tail,
        recipe: Recipe,
        source: Features | None,
        target: Features | None = None,
        factories: Sequence[MethodFactory] = (),
        *,
        stage: int = 0,
    ) -> None:
        """Train `model` in place: on the source's labels and, through the methods, on the target.

        Where a backbone trains with no source, there is nothing to hold C in place but freezing it.
        """
        # Each `stage` of a run has its own seed, so none depends on whether an earlier one was run or restored.
        torch.manual_seed(int(np.random.SeedSequence([recipe.seed, stage]).generate_state(1)[0]))
        setup = Setup(recipe, model, model.count_classes(), has_source=source is not None)
        methods = [factory(setup) for factory in factories]
        model.hold(source is None and bool(len(model.stages)))
        modules = nn.ModuleList([model, *methods]).to(self.device).train()
        for layer in model.stages.modules():
            if isinstance(layer, nn.Conv2d) and model.channels_last and self.device.type != "mps":
                layer.to(memory_format=torch.channels_last)
        optimiser = make_optimiser(model, methods, recipe, self.processes)
        # In fp16 small gradients round to zero unless the loss is scaled up. Too high a scale costs skipped steps.
        in_fp16 = model.training_type(self.device) == torch.float16
        scaler = torch.GradScaler(self.device.type, init_scale=1024.0) if in_fp16 else None
        rates = [group["lr"] for group in optimiser.param_groups]
        draw = Batches(model, recipe, source, target, self.device)
        steps = recipe.steps_for(max(len(source or ()), len(target or ())))

        checkpoint = None
        if self.checkpoints:
            file = self.checkpoints / f"stage-{stage}.safetensors"
            checkpoint = Checkpoint(file, modules, optimiser, self.device, scaler)
        done, history = checkpoint.restore() if checkpoint else (0, [])
        self.history[description] = history
        saved = time.monotonic()
        with self.reporter.task(description, steps - done) as advance, training_on(self.device, modules):
            for index in range(done, steps):
                progress = index / (recipe.schedule_steps or steps)
                for group, rate in zip(optimiser.param_groups, rates, strict=True):
                    group["lr"] = rate * SCHEDULES[recipe.schedule](progress)
                weight = recipe.target_weight(progress) if methods else 0.0
                losses = take_step(draw(progress, with_target=weight > 0), methods, optimiser, weight, scaler)
                advance(1)
                if (index + 1) % _LOG_EVERY and index + 1 < steps:
                    continue
                history.append({"step": index + 1} | {name: float(loss) for name, loss in losses.items()})
                if not all(map(math.isfinite, history[-1].values())):
                    raise _diverged(description, index)
                if self.watch:
                    self.watch(model.eval(), (index + 1) / steps)
                    model.train()
                if checkpoint and time.monotonic() - saved > CHECKPOINT_SECONDS:
                    checkpoint.save(index + 1, history)
                    saved = time.monotonic()
        if not all(weight.isfinite().all() for weight in model.state_dict().values()):
            raise _diverged(description, steps - 1)
        if checkpoint and done < steps and len(model.stages):  # a head alone is quicker to train again
            checkpoint.save(steps, history)
        modules.zero_grad()
        model.hold(False)
        model.eval()


def take_step(
    step: Step,
    methods: Sequence[Method],
    optimiser: torch.optim.Optimizer,
    weight: float,
    scaler: torch.GradScaler | None = None,
) -> dict[str, Tensor]:
    """Update everything on the source loss plus the methods' terms, then run the methods' later phases."""

    def descend(loss: Tensor, parameters: Sequence[nn.Parameter] | None = None) -> None:
        if not loss.requires_grad:  # with no source, a first phase can be empty
            return
        optimiser.zero_grad()  # to None, and the optimiser leaves a parameter with no gradient alone
        if scaler:
            scaler.scale(loss).backward(inputs=parameters)
            scaler.step(optimiser)
            scaler.update()
        else:
            loss.backward(inputs=parameters)
            optimiser.step()

    active = methods if weight > 0 else ()
    target_loss = torch.zeros((), device=step.labels.device)
    for method in active:
        target_loss = target_loss + method.loss(step)
    source_loss = step.source_loss if len(step.labels) else torch.zeros_like(target_loss)
    descend(source_loss + sum(method.source_loss(step) for method in methods) + weight * target_loss)
    for method in active:
        for phase in method.phases(replace(step)):
            descend(weight * phase.loss, phase.parameters)
            target_loss = target_loss + phase.loss.detach()
    losses = {"source_loss": source_loss.detach()} if len(step.labels) else {}
    return losses | {"target_loss": target_loss.detach()}


def make_optimiser(
    model: Tail, methods: Sequence[Method], recipe: Recipe, processes: ProcessGroup = SINGLE_PROCESS
) -> torch.optim.Optimizer:
    new = [*model.head.parameters(), *(parameter for method in methods for parameter in method.parameters())]
    groups = [
        {"params": new, "lr": recipe.learning_rate},
        {"params": list(model.stages.parameters()), "lr": recipe.learning_rate * recipe.backbone_rate},
    ]
    kinds: dict[str, Callable[..., torch.optim.Optimizer]] = {
        "sgd": partial(torch.optim.SGD, momentum=0.9, nesterov=True),
        "adam": torch.optim.Adam,
        "adamw": torch.optim.AdamW,
    }
    optimiser = kinds[recipe.optimiser](groups, weight_decay=recipe.weight_decay, fused=True)
    if recipe.optimiser == "sgd":  # the fused one fails on a weight whose first gradient comes later than the others'
        for parameter in (*new, *model.stages.parameters()):
            optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    # Every process works these gradients out in full, but rounding on a GPU would let their copies drift apart.
    optimiser.register_step_pre_hook(lambda *_: processes.average([p.grad for p in new if p.grad is not None]))
    return optimiser


def _diverged(stage: str, index: int) -> RunError:
    return RunError(
        f"Training diverged: by step {index + 1} of '{stage}' the loss or the weights were not finite. "
        "No model was written. Try a lower learning_rate or --epsilon."
    )
