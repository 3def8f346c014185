"""Where the work runs: the device, and the process group under `torchrun`."""
