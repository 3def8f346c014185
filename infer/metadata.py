"""What an exported file says about itself, beside its graph."""

import base64
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from uda.errors import InputError
from uda.images import Resize
from uda.infer.label_free.statistics import ClassStatistics
from uda.infer.runs.folder import Location, check_format

MODEL_FORMAT = 2
_KEY, _STATISTICS_KEY, _TAUGHT_KEY = "uda", "uda.statistics", "uda.taught"


@dataclass(frozen=True)
class Metadata:
    classes: list[str]
    resize: Resize
    statistics: ClassStatistics | None
    """None for a user's own classifier, whose source images were never seen."""
    precision: str = "fp32"
    unknown: bool = False
    """Whether the last class stands for all that belongs to no other."""
    taught: frozenset[bytes] = frozenset()
    """The content hashes of the target images whose labels the model was given."""

    def entries(self) -> dict[str, str]:
        description = {"format": MODEL_FORMAT, "classes": self.classes, "resize": asdict(self.resize)}
        entries = {_KEY: json.dumps(description | {"precision": self.precision, "unknown": self.unknown})}
        if self.taught:
            entries[_TAUGHT_KEY] = " ".join(sorted(digest.hex() for digest in self.taught))
        if self.statistics is not None:
            entries[_STATISTICS_KEY] = base64.b64encode(self.statistics.to_bytes()).decode()
        return entries

    @classmethod
    def from_entries(cls, entries: Mapping[str, str], file: Location) -> "Metadata":
        if _KEY not in entries:
            raise InputError(f"{file} is an ONNX model, but not one that `uda export` wrote: it names no classes.")
        try:
            description = json.loads(entries[_KEY])
            check_format(description["format"], MODEL_FORMAT, file)
            stored = entries.get(_STATISTICS_KEY)
            statistics = None if stored is None else ClassStatistics.from_bytes(base64.b64decode(stored))
            classes, precision = [str(name) for name in description["classes"]], description.get("precision", "fp32")
            taught = frozenset(map(bytes.fromhex, entries.get(_TAUGHT_KEY, "").split()))
            return cls(
                classes,
                Resize.from_stored(description["resize"]),
                statistics,
                str(precision),
                bool(description.get("unknown")),
                taught,
            )
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"The metadata in {file} is damaged ({error!r}). Export the model again.") from error
