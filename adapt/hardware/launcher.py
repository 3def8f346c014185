"""Where this process stands among those that `torchrun` or `accelerate launch` started. Asking takes no torch."""

import os


def world_size() -> int:
    # Schedulers set WORLD_SIZE for jobs of their own, and only a launcher also says where to meet.
    launched = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    return int(os.environ["WORLD_SIZE"]) if launched else 1


def local_rank() -> int:
    """Its place among those on this machine."""
    return int(os.environ.get("LOCAL_RANK", 0))


def is_main_process() -> bool:
    """Whether this is the one process that reports and writes the run."""
    return world_size() == 1 or int(os.environ["RANK"]) == 0
