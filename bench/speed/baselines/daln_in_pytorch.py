"""NAME SOURCE TARGET STEPS: the `daln` recipe as a plain PyTorch loop. Saves it, and predicts the target."""

import math
import os
import sys
from collections.abc import Generator, Sequence
from pathlib import Path

import timm
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, transforms

BATCH = 36


def images(folder: str | Path, side: int, *crop: nn.Module) -> datasets.ImageFolder:
    normalise = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    resize = transforms.Resize((side, side), transforms.InterpolationMode.BICUBIC)
    return datasets.ImageFolder(folder, transforms.Compose([resize, *crop, transforms.ToTensor(), normalise]))


def loader(data: datasets.ImageFolder, batch: int, device: str, sampler: RandomSampler | None = None) -> DataLoader:
    workers = min(8, os.cpu_count() or 1)
    return DataLoader(data, batch, sampler=sampler, num_workers=workers, pin_memory=device == "cuda")


def network(name: str, classes: int, *, pretrained: bool = True) -> nn.Sequential:
    backbone = timm.create_model(name, pretrained=pretrained, num_classes=0)
    neck = nn.Sequential(nn.Linear(backbone.num_features, 256), nn.BatchNorm1d(256), nn.ReLU())
    return nn.Sequential(backbone, neck, nn.Linear(256, classes))


def train(
    model: nn.Sequential, folders: Sequence[str | Path], steps: int, batch: int = BATCH, side: int = 224
) -> Generator[None, None, None]:
    """On the model's own device. Yields after each step."""
    device, classifier = model[2].weight.device, model[2]
    crop = transforms.RandomCrop(side), transforms.RandomHorizontalFlip()
    domains = [images(folder, round(side * 256 / 224), *crop) for folder in folders]
    loaders = [loader(data, batch, device.type, RandomSampler(data, True, steps * batch)) for data in domains]
    groups = [{"params": model[0].parameters(), "lr": 5e-4}, {"params": model[1:].parameters(), "lr": 5e-3}]
    optimiser = torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: (1 + 10 * step / steps) ** -0.75)

    for step, ((source, labels), (target, _)) in enumerate(zip(*loaders, strict=True)):
        features = model[:2](torch.cat([part.to(device, non_blocking=True) for part in (source, target)]))
        reversed_features = features.detach() - math.tanh(5 * step / steps) * (features - features.detach())
        ours, theirs = classifier(reversed_features).softmax(dim=1).chunk(2)
        gap = (torch.linalg.matrix_norm(ours, "nuc") - torch.linalg.matrix_norm(theirs, "nuc")) / batch
        loss = functional.cross_entropy(classifier(features[:batch]), labels.to(device)) - gap
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        yield


if __name__ == "__main__":
    name, source_folder, target_folder, count = sys.argv[1:]
    trained = network(name, sum(entry.is_dir() for entry in Path(source_folder).iterdir()))
    list(train(trained, (source_folder, target_folder), int(count)))
    torch.save(trained.eval().state_dict(), "daln.pt")
    with torch.inference_mode():
        for pixels, _ in loader(images(target_folder, 256, transforms.CenterCrop(224)), BATCH, "cpu"):
            print(*trained(pixels).argmax(dim=1).tolist())
