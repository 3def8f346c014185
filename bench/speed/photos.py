"""IMAGES OUT COUNT: 12-megapixel JPEGs, tiled from real photos at their own resolution so that the detail is real."""

import random
import sys
from itertools import product
from pathlib import Path

from PIL import Image

SIZE, TILE = (4000, 3000), 250

if __name__ == "__main__":
    chance, out = random.Random(0), Path(sys.argv[2])
    tiles = []
    for file in chance.sample(sorted(Path(sys.argv[1]).glob("*/*")), 400):
        with Image.open(file) as image:
            left, top = ((side - TILE) // 2 for side in image.size)
            tiles.append(image.crop((left, top, left + TILE, top + TILE)))
    out.mkdir()
    for number in range(int(sys.argv[3])):
        photo = Image.new("RGB", SIZE)
        for corner in product(*(range(0, side, TILE) for side in SIZE)):
            photo.paste(chance.choice(tiles), corner)
        photo.save(out / f"{number:03d}.jpg", quality=92)
