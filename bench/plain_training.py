"""Fine-tune a classifier as a user would, with no uda: the input of the own-model benchmark."""

import argparse
from pathlib import Path

import timm
import torch
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision import datasets, transforms


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.plain_training", description=__doc__)
    parser.add_argument("images", type=Path, help="a folder of class folders")
    parser.add_argument("out", type=Path, help="the folder for weights.pt and classes.txt")
    parser.add_argument("--backbone", default="resnet18.a1_in1k")
    parser.add_argument("--image-size", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=5)
    options = parser.parse_args()

    torch.manual_seed(0)
    transform = transforms.Compose(
        [
            transforms.Resize((options.image_size, options.image_size)),
            transforms.ToTensor(),
            transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD),
        ]
    )
    data = datasets.ImageFolder(options.images, transform)
    loader = DataLoader(data, batch_size=32, shuffle=True, drop_last=True)
    model = timm.create_model(options.backbone, pretrained=True, num_classes=len(data.classes))
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=options.epochs * len(loader))
    for epoch in range(options.epochs):
        for images, labels in loader:
            loss = functional.cross_entropy(model(images), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}", flush=True)

    options.out.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), options.out / "weights.pt")
    (options.out / "classes.txt").write_text("\n".join(data.classes), encoding="utf-8")


if __name__ == "__main__":
    main()
