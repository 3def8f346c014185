"""A trained network with all that travels with it, and the files that hold it in a run folder."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from uda.adapt.config.own_model import OwnModel, OwnModules, OwnWeights
from uda.adapt.config.recipes import DEFAULT
from uda.adapt.data.features import as_inputs
from uda.adapt.data.frozen_pass import FrozenPass
from uda.adapt.hardware.devices import pick_device
from uda.adapt.methods.srda import (
    fast_gradient_noise,
    pushed_discrepancy,
    smooth_discrepancy,
    virtual_adversarial_noise,
)
from uda.adapt.storage.record import open_run
from uda.errors import InputError
from uda.images import Resize, Sample
from uda.infer.label_free.statistics import ClassStatistics
from uda.infer.metadata import Metadata
from uda.infer.outputs import ArrayOutputs, Classified, Outputs, rows
from uda.infer.runs.folder import EXPORTED, SOURCE_ONLY_STATISTICS, SOURCE_ONLY_WEIGHTS, STATISTICS, WEIGHTS, Location
from uda.infer.stream import batched
from uda.models.architecture import MODULES, Architecture
from uda.models.classifiers import OWN_HEAD, Preprocessing, usual_preprocessing
from uda.models.heads import Head
from uda.models.network import Network
from uda.progress import SILENT, Reporter


def readout(head: Head, embeddings: Tensor, epsilon: float) -> Outputs[Tensor]:
    """Each image's probabilities, its LSD over the head's stored directions, and its embedding."""
    features = head.extract(embeddings)
    logits = head.classifier(features)
    pushed = head.classifier((features[:, None] + epsilon * head.directions).flatten(0, 1))
    lsd = smooth_discrepancy(logits[:, None], pushed.view(-1, len(head.directions), logits.shape[1])).mean(dim=1)
    probabilities = logits.softmax(dim=1)
    confidence = head.confidence(embeddings, logits) if head.confidence else probabilities.amax(dim=1)
    return Outputs(probabilities, lsd, embeddings, confidence)


def weights_file(weights: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: value.cpu().contiguous() for name, value in weights.items()})


def save_weights(weights: dict[str, Tensor], path: Path) -> None:
    path.write_bytes(weights_file(weights))


@dataclass(frozen=True)
class Trained:
    """A run's model in torch."""

    network: Network
    metadata: Metadata
    epsilon: float

    @classmethod
    def of(cls, own: OwnModel, reporter: Reporter = SILENT) -> "Trained":
        """The user's classifier as it is. All of it is the tail, so it runs in fp32 torch as it did for them."""
        classes = own.class_names()
        if isinstance(own, OwnWeights):
            name, weights, modules = own.backbone, Path(own.weights), None
            usual = usual_preprocessing(name)
        else:
            name, weights, modules = MODULES, None, (own.extractor, own.classifier)
            usual = Preprocessing(Resize(own.image_size, interpolation="bilinear"), own.mean, own.std)
        resize = own.resize_rule(usual.resize)
        mean, std = usual.mean if own.mean is None else own.mean, usual.std if own.std is None else own.std
        with torch.random.fork_rng(devices=[]):
            network = Network(
                Architecture(name, OWN_HEAD, resize, "all"), len(classes), weights=weights, modules=modules
            )
        network.backbone.normalise.mean.copy_(torch.tensor(mean).view(1, -1, 1, 1))
        network.backbone.normalise.deviation.copy_(torch.tensor(std).view(1, -1, 1, 1))
        crop = f" --crop-fraction {resize.crop_fraction:.4g}" if resize.rule == "crop" else ""
        reporter.note(
            f"Preprocessing, which must be what {own} was trained with: --image-size {resize.size} "
            f"--resize {resize.rule}{crop} --interpolation {resize.interpolation} "
            f"--mean {','.join(map(str, mean))} --std {','.join(map(str, std))}"
        )
        return cls(network, Metadata(classes, resize, None), DEFAULT.epsilon)

    def save(self, folder: Path) -> None:
        save_weights(self.network.state_dict(), folder / WEIGHTS)
        if statistics := self.metadata.statistics:
            (folder / STATISTICS).write_bytes(statistics.to_bytes())

    @classmethod
    def load(cls, folder: Location | None, *, source_only: bool = False, like: OwnModules | None = None) -> "Trained":
        """The model that a run ships or, where it kept one, the source-only model that it was compared with.

        A run that was made from the user's modules needs some `like` them, to put its weights in copies of.
        """
        run = open_run(folder)
        if run.of_modules and like is None:
            raise InputError(
                f"The run {run.folder} was made from torch modules, which only their own code can rebuild. "
                f"Use its {EXPORTED}, or in Python give them again: Trained.load(run, like=modules)."
            )
        modules = (like.extractor, like.classifier) if like else None
        architecture, classes = run.record.architecture, run.record.classes
        try:
            with torch.random.fork_rng(devices=[]):
                network = Network(architecture, len(classes), modules=modules)
            network.load_state_dict(safetensors.torch.load((run.folder / WEIGHTS).read_bytes()))
            stored = run.folder / STATISTICS if run.record.statistics else None
            if source_only:
                network.tail().load_state_dict(safetensors.torch.load((run.folder / SOURCE_ONLY_WEIGHTS).read_bytes()))
                if (run.folder / SOURCE_ONLY_STATISTICS).is_file():
                    stored = run.folder / SOURCE_ONLY_STATISTICS
                elif architecture.tune != "head" or run.record.taught:  # the others are of another backbone
                    stored = None
            statistics = ClassStatistics.from_bytes(stored.read_bytes()) if stored else None
        except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
            cause = f"{type(error).__name__}: {str(error)[:300]}"
            raise InputError(f"The run {run.folder} is damaged or incomplete ({cause}).") from error
        taught = frozenset(map(bytes.fromhex, run.record.taught))
        metadata = Metadata(classes, architecture.resize, statistics, unknown=run.record.unknown, taught=taught)
        return cls(network, metadata, run.record.settings.epsilon)

    def records(
        self, samples: Iterable[Sample], *, device: str = "auto", reporter: Reporter = SILENT
    ) -> Iterator[Classified]:
        """As `Predictor.records`, from the cached features that training saw, and with LSD under two more noises."""
        chosen = pick_device(device, reporter)
        tail = self.network.tail().to(chosen)
        for batch in batched(FrozenPass(self.network, chosen, reporter)(samples), 64):
            read = [torch.tensor(record.outputs) for record in batch if record.outputs is not None]
            results = iter(rows(self._outputs(tail.embed, as_inputs(torch.stack(read).to(chosen)))) if read else ())
            for one in batch:
                yield one.with_outputs(None if one.outputs is None else next(results))

    @torch.no_grad()
    def _outputs(self, embed: Callable[[Tensor], Tensor], inputs: Tensor) -> ArrayOutputs:
        head, embeddings = self.network.head, embed(inputs)
        features = head.extract(embeddings)
        start = head.directions[0].expand_as(features)  # fixed, so that an image's score is its own
        fast, virtual = (
            pushed_discrepancy(head.classifier, features, noise, self.epsilon)
            for noise in (fast_gradient_noise, partial(virtual_adversarial_noise, start=start))
        )
        outputs = readout(head, embeddings, self.epsilon)
        return replace(outputs, lsd_fast_gradient=fast, lsd_virtual_adversarial=virtual).map(lambda t: t.cpu().numpy())
