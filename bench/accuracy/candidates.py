"""Six unguarded models of very different quality, for `score` to rank."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from uda.adapt.config.recipes import DEFAULT
from uda.adapt.data.features import Features
from uda.adapt.methods import METHODS, Method, MethodFactory, Setup, Step
from uda.adapt.storage.trained import readout
from uda.adapt.training.loop import Trainer
from uda.infer.label_free.scores import ranked, score_records
from uda.infer.label_free.statistics import ClassStatistics
from uda.infer.outputs import rows
from uda.infer.stream import Record
from uda.models.heads import BottleneckHead
from uda.models.network import Tail

from .features import CPU, accuracy


class AnchoredMix(Method):
    """Hold the batch's mean prediction to a given mix of classes."""

    def __init__(self, setup: Setup, mix: Tensor) -> None:
        super().__init__(setup)
        self.mix = mix

    def loss(self, step: Step) -> Tensor:
        return -(self.mix * step.target.logits.softmax(dim=1).mean(dim=0).log()).sum()


def neighbour_shift(source: Tensor, target: Tensor) -> Tensor:
    """The mean gap between source and target images that are among each other's five nearest, found four times."""
    centre, shift = source.mean(dim=0), torch.zeros(source.shape[1])
    for _ in range(4):
        cosines = functional.normalize(source - centre) @ functional.normalize(target - centre - shift).T
        near = [cosines >= cosines.topk(5, dim=side).values.narrow(side, 4, 1) for side in (0, 1)]
        rows, columns = (near[0] & near[1]).nonzero().T
        shift = (target[columns] - source[rows]).mean(dim=0)
    return shift


def rank_candidates(source: Features, target: Features) -> list[dict[str, Any]]:
    """The candidates in `score`'s order, with their true accuracies."""
    known, unknown = functional.normalize(source.values()), functional.normalize(target.values())
    statistics = ClassStatistics.of(known.numpy(), source.labels.numpy())
    unlabelled = replace(target, labels=target.labels[:0], classes=[])

    def trained(shift: Tensor, *methods: MethodFactory) -> BottleneckHead:
        torch.manual_seed(0)
        head = BottleneckHead(known.shape[1], len(source.classes))
        head.start_from(known, torch.from_numpy(statistics.templates()))
        head.start_afresh(shift)
        Trainer(CPU).fit("Candidate", Tail([], head), DEFAULT, source, unlabelled, methods)
        return head

    mean, neighbours = unknown.mean(dim=0) - known.mean(dim=0), neighbour_shift(known, unknown)
    plain = trained(0 * mean)
    centred = copy.deepcopy(plain)
    centred.shift.copy_(neighbours)
    mix = readout(centred, unknown, DEFAULT.epsilon).probabilities.mean(dim=0).detach()
    heads = {
        "source only": plain,
        "SRDA-G": trained(0 * mean, METHODS["srda-g"]),
        "SRDA-G, mean centring": trained(mean, METHODS["srda-g"]),
        "DALN, mean centring": trained(mean, METHODS["daln"]),
        "neighbour centring": centred,
        "SRDA-G, neighbour centring, anchored": trained(neighbours, METHODS["srda-g"], partial(AnchoredMix, mix=mix)),
    }
    scores, truth = [], {}
    for name, head in heads.items():
        outputs = readout(head, unknown, DEFAULT.epsilon).map(lambda values: values.detach().numpy())
        images = zip(target.rows.tolist(), rows(outputs), strict=True)
        records = (Record("", None, target.digests[row], outputs=values) for row, values in images)
        scores.append(score_records(name, records, source.classes, statistics))
        truth[name] = accuracy(outputs.probabilities.argmax(axis=1).tolist(), source, target)
    return [
        {
            "model": score.model,
            "lsd": score.lsd,
            "estimate": score.estimated_accuracy.value,
            "collapsed": score.collapsed,
            "accuracy": truth[score.model],
        }
        for score in ranked(scores)
    ]
