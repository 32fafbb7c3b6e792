"""Using a trained model: translating, scoring and looking inside it."""

from transformer.inference.requests import Fate
from transformer.inference.translator import Hypothesis, Score, Translator, load

__all__ = ["Fate", "Hypothesis", "Score", "Translator", "load"]
