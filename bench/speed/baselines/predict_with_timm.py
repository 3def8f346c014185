"""NAME INPUT BATCH THREADS: a timm classifier on one image, or on a folder through a DataLoader. Prints CSV."""

import os
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

if __name__ == "__main__":
    name, path, batch, threads = sys.argv[1:]
    torch.set_num_threads(int(threads))
    options = {"img_size": 224} if name.startswith("vit") else {}
    model = timm.create_model(name, pretrained=True, num_classes=31, **options).eval()
    transform = transforms.Compose(
        [
            transforms.Resize((224, 224), transforms.InterpolationMode.BICUBIC),
            transforms.ToTensor(),
            transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"]),
        ]
    )
    if Path(path).is_file():
        files, batches = [path], [transform(Image.open(path).convert("RGB"))[None]]
    else:
        data = datasets.ImageFolder(path, transform)
        loader = DataLoader(data, int(batch), num_workers=min(8, os.cpu_count() or 1))
        files, batches = [file for file, _ in data.samples], (images for images, _ in loader)
    with torch.inference_mode():
        probabilities = torch.cat([model(images).softmax(dim=1) for images in batches])
    for file, confidence, label in zip(files, *probabilities.max(dim=1), strict=True):
        print(f"{file},{label},{confidence}")
