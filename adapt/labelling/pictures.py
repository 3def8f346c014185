"""Images as the labelling page shows them: whole and upright, in a format that every browser takes."""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from uda.adapt.labelling.pool import spooled
from uda.adapt.storage.record import Run, open_run
from uda.errors import InputError, UnreadableImage
from uda.images import Resize, Sample, decode, dimensions, open_images

LARGE, SMALL = 1024, 160


class _Whole(Resize):
    def apply(self, image: Image.Image) -> Image.Image:
        image.thumbnail((self.size, self.size))
        return image


def picture(image: Sample, side: int, like: Resize) -> bytes:
    """A JPEG file of at most `side` pixels, or `UnreadableImage`. A deep image is scaled as it is for the model."""
    file = io.BytesIO()
    Image.fromarray(decode(image.read(), _Whole(side, depth=like.depth))).save(file, "jpeg", quality=92, subsampling=0)
    return file.getvalue()


def examples(run: Run, classes: Sequence[str], spool: Path) -> dict[str, Sample]:
    """A source image of each class that has one. The source may be that of an earlier run, or be gone."""
    found: dict[str, Sample] = {}
    with suppress(InputError, OSError):
        seen = {run.folder.resolve()}
        while not (inputs := run.record.inputs).source and isinstance(inputs.model, str):
            if (folder := Path(inputs.model).resolve()) in seen:  # a run may have replaced the one that it came from
                break
            seen.add(folder)
            run = open_run(folder)
        wanted = set(classes)
        for image in open_images(inputs.source, labels=True, options=inputs.options):
            if image.label in wanted:
                with suppress(UnreadableImage):
                    dimensions(image.read())
                    found[image.label] = spooled(image, spool / f"source-{len(found)}")
                    wanted.remove(image.label)
            if not wanted:
                break
    return found
