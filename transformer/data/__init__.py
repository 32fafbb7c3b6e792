"""From text files to batches."""

from transformer import _moved

__getattr__ = _moved.attributes(__name__)
