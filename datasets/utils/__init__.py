"""File formats, the loader and augmentation."""
