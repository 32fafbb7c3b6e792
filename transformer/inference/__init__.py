"""Using a trained model: translating, scoring and looking inside it."""

from transformer.inference.requests import Fate
from transformer.inference.results import Encoding, Hypothesis, Score
from transformer.inference.translator import Translator, load

__all__ = ["Encoding", "Fate", "Hypothesis", "Score", "Translator", "load"]
