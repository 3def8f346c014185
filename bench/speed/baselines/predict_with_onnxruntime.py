"""MODEL FOLDER: an exported file on batches of images that Pillow decodes on a pool of threads. Prints CSV."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

BATCH = 16

if __name__ == "__main__":
    session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
    size = session.get_inputs()[0].shape[1]

    def load(file: Path) -> np.ndarray:
        with Image.open(file) as image:
            ImageOps.exif_transpose(image, in_place=True)
            return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BICUBIC))

    files = sorted(Path(sys.argv[2]).iterdir())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        images = pool.map(load, files)
        for start in range(0, len(files), BATCH):
            names = files[start : start + BATCH]
            [probabilities] = session.run(["probabilities"], {"images": np.stack([next(images) for _ in names])})
            for name, row in zip(names, probabilities, strict=True):
                print(f"{name},{row.argmax()},{row.max()}")
