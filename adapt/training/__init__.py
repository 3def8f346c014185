"""The one training loop, with its batches, augmentation and checkpoints."""
