"""The demo's images: digits drawn from matplotlib's fonts, and scikit-learn's handwritten ones."""

import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

SIZE = 32
# The other bundled fonts hold symbols, or no digits.
_FONTS = ("DejaVuSans", "DejaVuSans-*", "DejaVuSansMono", "DejaVuSansMono-*", "DejaVuSerif", "DejaVuSerif-*")
_MORE_FONTS = ("STIXGeneral*", "cmb10", "cmr10", "cmss10", "cmtt10")


def draw_fonts(folder: Path, per_class: int = 100) -> None:
    """Write `folder/<digit>/<number>.png`: white on black, each in a random font, size and position."""
    import matplotlib

    bundled = Path(matplotlib.get_data_path(), "fonts", "ttf")
    files = sorted(file for pattern in _FONTS + _MORE_FONTS for file in bundled.glob(f"{pattern}.ttf"))
    fonts = [ImageFont.truetype(file, 64) for file in files]
    chance = random.Random(0)
    for digit in "0123456789":
        (folder / digit).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            page = Image.new("L", (128, 128))
            ImageDraw.Draw(page).text((32, 16), digit, fill=255, font=chance.choice(fonts))
            height = chance.randint(24, SIZE)
            glyph = ImageOps.contain(page.crop(page.getbbox()), (SIZE, height))
            image = Image.new("L", (SIZE, SIZE))
            image.paste(glyph, ((SIZE - glyph.width) // 2, chance.randint(0, SIZE - glyph.height)))
            image.save(folder / digit / f"{number:03d}.png")


def write_handwriting(folder: Path) -> dict[str, str]:
    """Write the UCI optical digits (Alpaydin and Kaynak 1998) with no labels, and return each file name's digit."""
    from sklearn.datasets import load_digits

    folder.mkdir(parents=True, exist_ok=True)
    digits, truth = load_digits(), {}
    for number, (pixels, digit) in enumerate(zip(digits.images, digits.target, strict=True)):
        truth[f"{number:04d}.png"] = str(digit)
        Image.fromarray(np.round(pixels * 255 / 16).astype(np.uint8)).save(folder / f"{number:04d}.png")
    return truth
