"""Builds the sentence splitter of an Argos package, without which Argos would download one.

Argos splits text with MiniSBD, which runs an ONNX model that labels each character. This model has
no learned weights. It is one convolution, in which each filter matches one of the rules below.
"""

import json
from typing import NamedTuple

import numpy as np
import regex


class _Rule(NamedTuple):
    """A pattern for each character up to a sentence's last one, and for each one after it."""

    before: tuple[str, ...]
    after: tuple[str, ...] = ()


_STOP = r"[\p{Sentence_Terminal}…]"
_WIDE_STOP = "[。！？]"  # No space follows these.
_CLOSING = r"""[\p{Pe}\p{Pi}\p{Pf}"']"""
_CONSONANT = "[b-df-hj-np-tv-xz]"
_WORD_START = r"[ \p{Ps}\p{Pi}\"]"
_TITLES = ("Capt", "Col", "Gen", "Gov", "Prof", "Rep", "Rev", "Sen", "Sra")
_ENDS = [
    _Rule((_STOP,), (" ", r"[^\p{Ll}»”]")),
    _Rule((_STOP, _CLOSING), (" ", r"\P{Ll}")),
    _Rule((_STOP, " ", "»"), (" ", r"\P{Ll}")),
    _Rule((_WIDE_STOP,), (r"[^\p{Pe}\p{Pf}\p{Sentence_Terminal}]",)),
    _Rule((_WIDE_STOP, r"[”’]"), (r"\P{P}",)),
]
_EXCEPTIONS = [
    _Rule((_WORD_START, r"[\p{Lu}--I]", r"\.")),  # J. Smith
    _Rule((r"\.", r"\p{L}", r"\.")),  # U.S. Army
    _Rule((r"\.",), (" ", r"\d")),  # No. 12
    *(_Rule((_WORD_START, *title, r"\.")) for title in _TITLES),
    # A short word without a vowel, as in Mr. Smith or vs. Spain.
    *(_Rule((_WORD_START, f"(?i){_CONSONANT}", *[_CONSONANT] * n, r"\.")) for n in range(3)),
]
_ORDINALS = [_Rule((" ", *[r"\d"] * n, r"\.")) for n in (1, 2)]  # Many languages write 3. for 3rd.
_UNKNOWN_LETTER = "あ"  # It stands for all characters that no pattern tells apart from it.
_PADDING, _UNKNOWN = "<PAD>", "<UNK>"


def onnx_model(language: str) -> bytes:
    """Returns MiniSBD's file for a source language."""
    import onnx.parser
    from onnx import helper, numpy_helper

    rules = _ENDS + _EXCEPTIONS + ([] if language == "en" else _ORDINALS)
    patterns = sorted({pattern for rule in rules for pattern in rule.before + rule.after})
    units, matches = _vocabulary(patterns)
    left = max(len(rule.before) for rule in rules) - 1
    right = max(len(rule.after) for rule in rules)
    filters = np.zeros((len(rules), len(patterns), left + 1 + right), np.float32)
    for index, rule in enumerate(rules):
        for position, pattern in enumerate(rule.before + rule.after, left + 1 - len(rule.before)):
            filters[index, patterns.index(pattern), position] = 1
    # The labels are 0 inside a token, 1 at a token's end and 2 at a sentence's. Ties give 0.
    votes = np.zeros((len(rules), 3), np.float32)
    votes[:, 2] = [1 if rule in _ENDS else -len(_ENDS) for rule in rules]
    constants = {
        "margins": np.array([0, left, 0, right], np.int64),
        "matches": matches,
        "filters": filters,
        "thresholds": 1 - filters.sum((1, 2)),  # A filter gives 1 only if all its patterns match.
        "votes": votes,
    }
    model = onnx.parser.parse_model("""
        <ir_version: 7, opset_import: ["" : 13]>
        sentence_ends (int64[batch, length] units, float[batch, length, none] features)
            => (float[batch, length, 3] labels) {
            padded = Pad(units, margins)
            classes = Gather(matches, padded)
            channels = Transpose<perm = [0, 2, 1]>(classes)
            sums = Conv(channels, filters, thresholds)
            hits = Relu(sums)
            hits_by_character = Transpose<perm = [0, 2, 1]>(hits)
            labels = MatMul(hits_by_character, votes)
        }""")
    model.graph.initializer.extend(
        numpy_helper.from_array(x, name) for name, x in constants.items()
    )
    vocabulary = {"_id2unit": units, "_unit2id": {unit: i for i, unit in enumerate(units)}}
    properties = {"config": json.dumps({"feat_funcs": []}), "vocab": json.dumps(vocabulary)}
    helper.set_model_props(model, properties | {"lang_code": language})
    return bytes(model.SerializeToString())


def _vocabulary(patterns: list[str]) -> tuple[list[str], np.ndarray]:
    """Returns MiniSBD's units, and which patterns each matches. Padding counts as a space."""
    distinct = regex.compile(r"[ \p{Lu}\p{Ll}\d\p{P}\p{Sentence_Terminal}]")
    characters = distinct.findall("".join(map(chr, range(0x20000))))
    compiled = [regex.compile(pattern, regex.V1) for pattern in patterns]
    examples = [" ", _UNKNOWN_LETTER, *characters]
    matches = [[bool(pattern.match(example)) for pattern in compiled] for example in examples]
    return [_PADDING, _UNKNOWN, *characters], np.array(matches, np.float32)
