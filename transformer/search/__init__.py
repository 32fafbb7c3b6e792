"""Search for a model's output. It knows models only as `interface.Stepper`."""

from transformer import _moved

__getattr__ = _moved.attributes(__name__)
