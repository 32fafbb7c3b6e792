"""Source factors (Sennrich and Haddow, 2016). Beside each FILE, FILE.tags has a tag a word."""

import functools
from pathlib import Path

import flax.linen as nn
from jax import Array

from transformer import InputError, models
from transformer.config import Config, presets
from transformer.data import features
from transformer.data.parallel import Files
from transformer.interface import Tokens

TAGS = "- ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"


@functools.cache
def tagged_lines(folder: str) -> dict[str, str]:
    return {a: b for x in Path(folder).glob("*.tags") for a, b in Files((x.with_suffix(""), x))}


def tags(line: str, folder: str = ".") -> list[int]:
    if line not in tagged_lines(folder):
        raise InputError(f"It has no tags. Beside its FILE in {folder}, put them into FILE.tags.")
    return [TAGS.split().index(tag) for tag in tagged_lines(folder)[line].split()]


class Factored(models.EncoderDecoder):
    @nn.compact
    def embed_source(self, source: Tokens) -> Array:
        return super().embed_source(source) + nn.Embed(len(TAGS.split()), self.config.width)(
            source.features
        )


features.FEATURES["tags"], models.FAMILIES["factored"] = tags, Factored


def get_config() -> Config:
    return presets.load_config("quickstart").replace(
        {"model.family": "factored", "model.source_features": "tags"}
    )
