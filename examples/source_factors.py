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

TAGS = ["", "ADJ", "ADP", "ADV", "DET", "NOUN", "NUM", "PRON", "VERB", "X"]  # 0 is for no word.


@functools.cache
def tagged_lines(folder: str) -> dict[str, str]:
    return {a: b for x in Path(folder).glob("*.tags") for a, b in Files((x.with_suffix(""), x))}


def tags(line: str, folder: str = ".") -> list[int]:
    if line not in tagged_lines(folder):
        raise InputError(f"No file in {folder} has the tags of {line!r}.")
    return [TAGS.index(tag) for tag in tagged_lines(folder)[line].split()]


class Factored(models.EncoderDecoder):
    @nn.compact
    def embed_source(self, source: Tokens) -> Array:
        return super().embed_source(source) + nn.Embed(len(TAGS), self.config.width)(
            source.features
        )


features.FEATURES["tags"], models.FAMILIES["factored"] = tags, Factored


def get_config() -> Config:
    return presets.load_config("quickstart").replace(
        {"model.family": "factored", "model.source_features": "tags"}
    )
