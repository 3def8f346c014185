"""NAME: prints the batch size and the thread count at which a timm model takes least time an image."""

import os
import sys
import timeit
from itertools import product

import timm
import torch

BATCHES = (1, 2, 4, 8, 32)

if __name__ == "__main__":
    [name] = sys.argv[1:]
    model = timm.create_model(name, **({"img_size": 224} if name.startswith("vit") else {})).eval()

    @torch.inference_mode()
    def seconds(setting: tuple[int, int]) -> float:
        batch, threads = setting
        torch.set_num_threads(threads)
        images = torch.rand(batch, 3, 224, 224)
        return min(timeit.repeat(lambda: model(images), number=1, repeat=1 + 32 // batch)) / batch

    cores = os.cpu_count() or 1
    print(*min(product(BATCHES, {max(1, cores // 2), cores}), key=seconds))
