"""What is known of a model's task: from its corpus, or else from its family and its prefix."""

import re

from transformer.config import DecodeConfig
from transformer.data import habits
from transformer.storage.runs import Trained
from transformer.translation.doubts import Expectations


def rules(trained: Trained, config: DecodeConfig, prefix: str) -> set[str]:
    """Those of `habits.RULES` that hold for a search. None do, unless it translates."""
    model = trained.config.model
    # Features belong to the words of a line as it was given.
    if not model.has_encoder or model.source_features or "summar" in prefix.lower():
        return set()
    own = trained.rules.get(prefix.partition(" ")[0], trained.rules.get("", ()))
    without_tag = prefix.split()[1:] if any(trained.tags) else prefix.split()
    is_as_trained = trained.rules and without_tag == trained.config.data.source_prefix.split()
    if not (own or is_as_trained) and re.search(r"(?i)\btranslat|^<2\w+>", prefix):
        own = habits.RULES
    is_within_a_language = (
        config.source_language and config.source_language == config.target_language
    )
    return set() if is_within_a_language else set(own)


def language(trained: Trained, config: DecodeConfig, prefix: str) -> str | None:
    named = re.search(r"(?i)translate (?:from )?(\w+) (?:in)?to ", prefix)
    given = config.source_language or trained.config.data.source_language
    return given or (named[1] if named else trained.language)


def expectations(trained: Trained, translates: bool) -> Expectations:
    known = {name: x for name, x in trained.training_text.items() if name in Expectations._fields}
    return Expectations()._replace(**known)._replace(translates=translates)  # type: ignore[arg-type]
