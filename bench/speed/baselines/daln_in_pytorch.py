"""NAME SOURCE TARGET STEPS DEVICE: the `daln` recipe as a plain PyTorch loop. Saves it, and predicts the target."""

import math
import os
import sys

import timm
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, transforms

BATCH = 36

if __name__ == "__main__":
    name, source_folder, target_folder = sys.argv[1:4]
    steps, device = int(sys.argv[4]), sys.argv[5]
    torch.backends.cudnn.benchmark = True
    options = {"batch_size": BATCH, "num_workers": min(8, os.cpu_count() or 1), "pin_memory": device == "cuda"}

    def images(folder: str, *crop: nn.Module) -> datasets.ImageFolder:
        normalise = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
        resize = transforms.Resize((256, 256), transforms.InterpolationMode.BICUBIC)
        return datasets.ImageFolder(folder, transforms.Compose([resize, *crop, transforms.ToTensor(), normalise]))

    domains = [
        images(folder, transforms.RandomCrop(224), transforms.RandomHorizontalFlip())
        for folder in (source_folder, target_folder)
    ]
    loaders = [DataLoader(data, sampler=RandomSampler(data, True, steps * BATCH), **options) for data in domains]

    backbone = timm.create_model(name, pretrained=True, num_classes=0)
    neck = nn.Sequential(nn.Linear(backbone.num_features, 256), nn.BatchNorm1d(256), nn.ReLU())
    classifier = nn.Linear(256, len(domains[0].classes))
    model = nn.Sequential(backbone, neck, classifier).to(device)
    groups = [{"params": backbone.parameters(), "lr": 5e-4}, {"params": model[1:].parameters(), "lr": 5e-3}]
    optimiser = torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: (1 + 10 * step / steps) ** -0.75)

    for step, ((source, labels), (target, _)) in enumerate(zip(*loaders, strict=True)):
        features = model[:2](torch.cat([part.to(device, non_blocking=True) for part in (source, target)]))
        reversed_features = features.detach() - math.tanh(5 * step / steps) * (features - features.detach())
        ours, theirs = classifier(reversed_features).softmax(dim=1).chunk(2)
        gap = (torch.linalg.matrix_norm(ours, "nuc") - torch.linalg.matrix_norm(theirs, "nuc")) / BATCH
        loss = functional.cross_entropy(classifier(features[:BATCH]), labels.to(device)) - gap
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()

    torch.save(model.eval().state_dict(), "daln.pt")
    with torch.inference_mode():
        for batch, _ in DataLoader(images(target_folder, transforms.CenterCrop(224)), **options):
            print(*model(batch.to(device)).argmax(dim=1).tolist())
