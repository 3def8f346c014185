"""SOURCE TARGET BATCH THREADS: DINOv2-S features from timm in fp32, then skada's CORAL. Prints the predictions."""

import os
import sys

import numpy as np
import skada
import timm
import torch
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

if __name__ == "__main__":
    batch, threads = map(int, sys.argv[3:])
    torch.set_num_threads(threads)
    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, num_classes=0, img_size=224).eval()
    config = model.pretrained_cfg
    transform = transforms.Compose(
        [
            transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(config["mean"], config["std"]),
        ]
    )
    source, target = (datasets.ImageFolder(folder, transform) for folder in sys.argv[1:3])
    loader = DataLoader(source + target, batch, num_workers=min(8, os.cpu_count() or 1))
    with torch.inference_mode():
        features = torch.cat([model(images).clone() for images, _ in loader]).numpy()

    labels = np.concatenate([source.targets, np.full(len(target), -1)])
    domains = np.repeat([1, -1], [len(source), len(target)])
    pipeline = skada.CORAL(LogisticRegression(max_iter=300)).fit(features, labels, sample_domain=domains)
    predicted = pipeline.predict(features[len(source) :], sample_domain=domains[len(source) :])
    for (file, _), label in zip(target.samples, predicted, strict=True):
        print(f"{file},{source.classes[label]}")
