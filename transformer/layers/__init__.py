"""The parts of a Transformer: plain functions under thin Flax modules."""

from transformer import _moved

__getattr__ = _moved.attributes(__name__)
