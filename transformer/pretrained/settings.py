"""Their generation_config.json and our DecodeConfig."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from transformer.config import DecodeConfig, ModelConfig
from transformer.errors import InputError

log = logging.getLogger(__name__)

NO_GNMT = (
    "transformers lacks decode.length_form=gnmt, so its beam search divides a score by a plain "
    "power of the length. It can thus prefer a longer output."
)
_RENAMED = {  # From the names in transformers to ours.
    "num_return_sequences": "n_best",
    "max_new_tokens": "max_length",
    "min_new_tokens": "min_length",
    "length_penalty": "length_penalty",
    "temperature": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "epsilon_cutoff": "epsilon_cutoff",
    "no_repeat_ngram_size": "no_repeat_ngram",
    "repetition_penalty": "repetition_penalty",
    "forced_bos_token_id": "forced_first_token",
    "forced_eos_token_id": "forced_last_token",
    "renormalize_logits": "renormalize",
}
_STOPS = {True: "full", False: "heuristic", "never": "exact"}
_TRANSLATED = (
    *("num_beams", "do_sample", "early_stopping", "max_length", "min_length"),
    *("suppress_tokens", "bad_words_ids"),
)
# Settings that we lack, each with the value at which it does nothing.
_UNSUPPORTED = {
    **dict.fromkeys(("encoder_repetition_penalty", "num_beam_groups", "guidance_scale"), 1),
    **dict.fromkeys(("encoder_no_repeat_ngram_size", "penalty_alpha"), 0),
    **dict.fromkeys(("exponential_decay_length_penalty", "begin_suppress_tokens", "stop_strings")),
    **dict.fromkeys(("sequence_bias", "token_healing", "watermarking_config", "dola_layers")),
    **dict.fromkeys(("constraints", "force_words_ids")),
}
_UNSUPPORTED_IN_SAMPLING = {"typical_p": 1, "num_beams": 1, "eta_cutoff": 0, "min_p": 0, "top_h": 0}


def _are_ids(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(token, int) for token in value)


# Of the settings that are not simply renamed, and so checked by DecodeConfig.
_CHECKS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(("num_beams", "max_length", "min_length"), lambda v: isinstance(v, int)),
    **dict.fromkeys(
        ("eos_token_id", "forced_eos_token_id"), lambda v: isinstance(v, int) or (v and _are_ids(v))
    ),
    "early_stopping": lambda v: v in tuple(_STOPS),
    "suppress_tokens": _are_ids,
    "bad_words_ids": lambda v: isinstance(v, list) and all(map(_are_ids, v)),
}


def among(model_config: Mapping[str, Any]) -> dict[str, Any]:
    """The generation settings in a config.json, where older checkpoints keep them."""
    known = (*_RENAMED, *_TRANSLATED, *_UNSUPPORTED, *_UNSUPPORTED_IN_SAMPLING)
    return {key: value for key, value in model_config.items() if key in known}


def read(settings: Mapping[str, Any], model: ModelConfig) -> DecodeConfig:
    """Our defaults for a checkpoint. One whose output depends on what we lack is refused."""
    theirs = {key: value for key, value in settings.items() if value is not None}
    for key, is_valid in _CHECKS.items():
        if key in theirs and not is_valid(theirs[key]):
            raise InputError(f"The generation setting {key} cannot be {theirs[key]!r}.")
    if not theirs.get("do_sample"):  # Greedy checkpoints often say "no sampling" with zeros.
        theirs = {k: v for k, v in theirs.items() if v or k not in ("temperature", "top_p")}
    idle = _UNSUPPORTED | (_UNSUPPORTED_IN_SAMPLING if theirs.get("do_sample") else {})
    lacking = [key for key, value in idle.items() if theirs.get(key) and theirs[key] != value]
    ours: dict[str, Any] = {"top_k": 50, "stop": _STOPS[theirs.get("early_stopping", False)]}

    # Their plain lengths count the decoder's prompt. Only a lone start token can be taken off, so
    # a language model's max_length gives way to our own limit.
    for key in ("max_length", "min_length"):
        if theirs.get(key) and model.has_encoder:
            ours[key] = theirs[key] - 1
    if theirs.get("min_length", 0) > 1 and not (model.has_encoder or "min_new_tokens" in theirs):
        lacking.append("min_length")
    ours |= {field: theirs[key] for key, field in _RENAMED.items() if key in theirs}

    beams = theirs.get("num_beams", 1)
    ours["search"] = "sample" if theirs.get("do_sample") else "beam" if beams > 1 else "greedy"
    if beams > 1:
        ours["beam_size"] = beams

    words = theirs.get("bad_words_ids", [])
    banned = [*theirs.get("suppress_tokens", []), *(word[0] for word in words if len(word) == 1)]
    if any(len(word) > 1 for word in words):
        lacking.append("bad_words_ids")
    if "forced_last_token" in ours:
        ours["forced_last_token"] = first(ours["forced_last_token"])

    if lacking:
        raise InputError(
            f"Its generation settings have {', '.join(f'{key}={theirs[key]}' for key in lacking)}, "
            "which we cannot apply, so its output would differ. To go on without that, delete it "
            "from generation_config.json, or else from config.json. For a model on the Hub, "
            "`hf download NAME --local-dir FOLDER` gives you a folder to edit."
        )
    return DecodeConfig(**ours, banned_tokens=tuple(banned))


def write(config: DecodeConfig, model: ModelConfig, default_limit: int) -> dict[str, Any]:
    """Their settings for ours. Where our limit follows the source, theirs is `default_limit`."""
    if config.search not in ("beam", "greedy", "sample"):
        raise InputError(
            f"transformers has no decode.search={config.search}. Choose the export's search with "
            "--search beam, greedy or sample."
        )
    if config.rule:
        raise InputError(
            f"transformers has no decode.rule={config.rule}. To leave it out, give --rule none."
        )
    if config.search == "beam" and config.length_form != "power":
        log.warning("%s", NO_GNMT)
    defaults = DecodeConfig()
    sampling = ("temperature", "top_k", "top_p", "epsilon_cutoff")
    skipped = (*sampling * (config.search != "sample"), "max_length")
    theirs = {
        key: getattr(config, field)
        for key, field in _RENAMED.items()
        if field not in skipped and getattr(config, field) != getattr(defaults, field)
    }
    limit = config.max_length or default_limit
    theirs |= {"max_length": limit + 1} if model.has_encoder else {"max_new_tokens": limit}
    if config.search == "beam":
        theirs["num_beams"] = config.beam_size
        theirs["early_stopping"] = next(k for k, stop in _STOPS.items() if stop == config.stop)
    elif config.search == "sample":
        theirs |= {"do_sample": True, "top_k": config.top_k}
    if config.banned_tokens:
        theirs["bad_words_ids"] = [[token] for token in config.banned_tokens]
    return theirs


def first(token: int | list[int]) -> int:
    """They allow a list wherever an end token goes."""
    return token[0] if isinstance(token, list) else token
