"""Half precision on a GPU."""

import torch


def half_type(device: torch.device) -> torch.dtype | None:
    """What the GPU's tensor cores take: bf16 from Ampere on, and fp16, which can overflow, on a V100 or a T4."""
    generation = torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else 0
    return torch.bfloat16 if generation >= 8 else torch.float16 if generation == 7 else None
