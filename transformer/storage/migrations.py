"""Migrations: what the runs of earlier formats lack, or mean differently.

Their files are never rewritten. Format 1 has no record of its task or of edits. Format 2 names its
edited functions, and has no fingerprint.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from transformer.config import Config, registry
from transformer.data.preparation import task_detection
from transformer.edits import source

log = logging.getLogger(__name__)

Description = Mapping[str, Any]  # The content of run.json.

# The fields that every run has had. One that was added later means its default where it is absent.
REQUIRED_MODEL_FIELDS = (
    *("family", "vocab_size", "width", "heads", "head_width", "feed_forward_width", "max_length"),
    *("encoder_layers", "decoder_layers", "norm_position", "norm", "norm_epsilon", "activation"),
    *("embedding_norm", "gated", "bias", "attention", "scale_attention", "positions"),
    *("relative_buckets", "relative_max_distance", "bidirectional", "reverse_source"),
    *("lstm_attention", "share_embeddings", "tie_embeddings", "scale_embeddings", "scale_output"),
    "output_bias",
)


def config(stored: Config, description: Description) -> Config:
    """Returns a stored config as it is meant today."""
    if description["format_version"] == 1 and stored.decode.long_lines == "cut":  # Its default.
        return stored.replace({"decode.long_lines": "split"})
    return stored


def checkpoint_notes(notes: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a checkpoint's notes, with what formats 1 and 2 lack.

    Without the time of the steps, all time counts. Their schedules began after back-translation.
    """
    return {
        "training_seconds": notes.get("seconds", 0.0),
        "schedule_start": notes.get("before", 0.0),
        **notes,
    }


class CorpusRules(NamedTuple):
    """How a run chooses its pairs. A resumed run keeps the rules that it began with."""

    match_columns: bool = True  # The columns of a validation table are found by their names.
    remove_validation_sources: bool = True  # No source of validation is trained on.
    filter_follows_task: bool = True  # The filter keeps kinds of pairs that are a part of the task.


def corpus_rules(description: Description) -> CorpusRules:
    """Returns the rules by which a stored run has chosen its pairs."""
    is_after_format_1 = description["format_version"] > 1
    return CorpusRules(
        match_columns="columns" in description,
        remove_validation_sources=is_after_format_1,
        filter_follows_task=is_after_format_1,
    )


def replayed_corpus_was_in_memory(description: Description, name: str) -> bool:
    """Returns whether earlier runs kept this corpus as a memory. Without a record, they did not."""
    return description["earlier"][name].get("in_memory") is True


def lacks_fingerprint(description: Description) -> bool:
    """Returns whether the run is too old to have stored what its model computes."""
    return "fingerprint" not in description


def guessed_rules(
    description: Description, samples: Sequence[Mapping[str, Any]], tags: Iterable[str]
) -> dict[str, list[str]]:
    """Returns the rules of translating for a run of format 1, from its few validation samples."""
    pairs = dict.fromkeys((str(x.get("source", "")), str(x.get("reference", ""))) for x in samples)
    rules = task_detection.rules_of(list(pairs))
    if description["training_text"].get("several_sentences", 0) > 0.5:
        rules = [rule for rule in rules if rule != "sentences"]
    return dict.fromkeys(tags, rules)


def edits(description: Description, with_training: bool = False) -> dict[str, str]:
    """Returns the functions that a run of format 2 recorded as edited, each with a digest."""
    training = description.get("training_edits", {}) if with_training else {}
    return description.get("edits", {}) | training


def code_differences(description: Description, stored: Config, for_training: bool) -> list[str]:
    """Says why a run without a fingerprint cannot use this code, and warns where it cannot tell.

    Such a run knows which functions were edited. So it needs an edit in each of their files, but
    nothing shows whether that is the same edit.
    """
    modules = (*source.MODEL, *source.TRAINING) if for_training else source.MODEL
    sections = (stored.model, stored.train, stored.optimizer) if for_training else (stored.model,)
    causes, edited = registry.from_elsewhere(*sections), source.edited(modules)
    recorded = edits(description, for_training)
    for name in recorded:
        enclosing_modules = [module for module in modules if name.startswith(f"{module}.")]
        if enclosing_modules and max(enclosing_modules, key=len) not in edited:
            causes.append(f"it was trained with an edit of {name} that this code lacks")
    if for_training and edited and "edits" in description and not recorded:
        causes.append(f"it was trained without this code's edit of {', '.join(edited)}")
    if (edited or recorded) and not causes:
        log.warning(
            "This run is too old to tell whether it was trained with the present code of %s.",
            ", ".join(edited or recorded),
        )
    return causes
