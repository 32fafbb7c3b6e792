"""Warnings of translations that are likely to be wrong, though nothing has failed."""

import collections
import logging
import re
from collections.abc import Mapping, Sequence

from transformer.config import DecodeConfig
from transformer.tokenizer import SentencePieceTokenizer, Tokenizer
from transformer.translation import sentences
from transformer.translation.results import Hypothesis, Part

log = logging.getLogger(__name__)

_MOST_NAMED = 10
_SAMPLE = 200  # Parts of each call that are compared with the training text.
_LOOP = re.compile(r"(.{8,200}?)\1{2}|(.{1,7}?)\2{5}|(.{30,300}?)\3", re.DOTALL)
_ATTACHED = re.compile(r"[^\W\d][,.!?](?:\s|$)")  # Text that is tokenised has a space between.
_DETACHED = re.compile(r" [,.](?:\s|$)")


def profile(sources: Sequence[str], tokenizer: Tokenizer | None = None) -> dict[str, float]:
    """What a run remembers of its training text, to tell later input that is unlike it."""
    shares = {
        "several_sentences": lambda line: sentences.count(line) > 1,
        "capitals": lambda line: line != line.lower(),
        "tokenised": lambda line: len(_DETACHED.findall(line)) > len(_ATTACHED.findall(line)),
        "untokenised": lambda line: len(_DETACHED.findall(line)) < len(_ATTACHED.findall(line)),
    }
    found = {name: sum(map(has, sources)) / len(sources) for name, has in shares.items()}
    if tokenizer:
        tokens = sum(len(tokenizer.encode(line)) for line in sources)
        found["tokens_per_character"] = tokens / max(sum(map(len, sources)), 1)
    return found


class Doubts:
    """Each doubt about a whole input is logged once. Loops are logged for each line."""

    def __init__(self, training_text: Mapping[str, float], tokenizer: Tokenizer) -> None:
        self._training_text = training_text  # A `profile`, or what is known of it.
        self._tokenizer = tokenizer
        self._raised: set[str] = set()

    def about(self, parts: Sequence[Part], config: DecodeConfig) -> None:
        if not parts:
            return
        _warn_of_loops([x.request.line for x in parts if _loops(x.text, x.hypotheses[0])])
        self._about_the_text([part.text for part in parts[:: -(-len(parts) // _SAMPLE)]])
        counts = collections.Counter(part.request.line for part in parts)
        for line, request, (one, *_) in () if config.sentences else parts:
            if request.source and counts[request.line] == 1:
                ratio = len(one.tokens) / len(request.source)
                self._about_sentences(request.line, line, one.text, ratio)

    def _about_sentences(self, number: int, line: str, output: str, length_ratio: float) -> None:
        """`length_ratio` is that of the output's tokens to the line's."""
        if "sentences" in self._raised or (count := sentences.count(line)) < 2:
            return
        if self._training_text.get("several_sentences", 1) < 0.05:
            cause = "the model was trained on single ones, so it may drop some"
        elif sentences.count(output) < count and length_ratio < 0.75:
            cause = "its output has fewer"
        else:
            return
        advice = "--sentences translates them one by one."
        self._raise("sentences", f"Line {number} holds several sentences, and {cause}. {advice}")

    def _about_the_text(self, lines: Sequence[str]) -> None:
        if "text" in self._raised:
            return
        then, now = self._training_text, profile(lines, self._tokenizer)
        ratio = now["tokens_per_character"] / then.get("tokens_per_character", float("inf"))
        faults = []
        if now["capitals"] > 0.3 and self._was_lower_case():
            faults.append("it has capital letters, and the training text was in lower case")
        if now["untokenised"] > 0.3 and then.get("tokenised", 0) > 20 * then.get("untokenised", 1):
            faults.append("the training text was tokenised, with a space before punctuation")
        if not faults and ratio > 1.75 and sum(map(len, lines)) >= 100:
            faults.append(
                f"it takes {ratio:.1f} times as many tokens for each character, as another "
                "language or subject would"
            )
        if faults:
            start = "The input is unlike the model's training text, so its output may be poor"
            self._raise("text", f"{start}: {'; '.join(faults)}.")

    def _was_lower_case(self) -> bool:
        """A run that has no record of this tells by the vocabulary that it learned."""
        if "capitals" in self._training_text:
            return self._training_text["capitals"] < 0.01
        if not isinstance(self._tokenizer, SentencePieceTokenizer):
            return False
        pieces = map(self._tokenizer.piece, range(self._tokenizer.vocab_size))
        return all(piece == piece.lower() or piece.startswith("<") for piece in pieces)

    def _raise(self, kind: str, message: str) -> None:
        if kind not in self._raised:
            self._raised.add(kind)
            log.warning("%s", message)


def _loops(line: str, output: Hypothesis) -> bool:
    """Whether it says one thing over and over, though the line does not."""
    triples = set(zip(output.tokens, output.tokens[1:], output.tokens[2:], strict=False))
    if len(triples) + 5 > len(output.tokens):  # This is quick, and rules out most outputs.
        return False
    repeated = (found[0] for found in _LOOP.finditer(output.text + " "))
    return any(any(map(str.isalpha, x)) for x in repeated) and not _LOOP.search(line + " ")


def _warn_of_loops(lines: Sequence[int]) -> None:
    if numbers := list(dict.fromkeys(lines)):
        log.warning(
            "The output loops, repeating itself, in %s. --sentences, a beam or "
            "--no_repeat_ngram 4 may help.",
            _lines(numbers),
        )


def warn_of_unknown(characters: Mapping[int, str | None]) -> None:
    """Names the lines, by number, with characters that the vocabulary lacks."""
    named = [f"line {number}: {' '.join(own[:20])}" for number, own in characters.items() if own]
    if named:
        more = f"; and {len(named) - _MOST_NAMED} more lines" * (len(named) > _MOST_NAMED)
        log.warning(
            "The model's vocabulary lacks characters, so it cannot read or write them (%s%s).",
            *("; ".join(named[:_MOST_NAMED]), more),
        )


def warn_of_cut_off(numbers: Sequence[int]) -> None:
    if numbers:
        log.warning(
            "The output stopped at the length limit (max_length) in %s.", _lines(list(numbers))
        )


def _lines(numbers: list[int]) -> str:
    more = f" and {len(numbers) - _MOST_NAMED} more" * (len(numbers) > _MOST_NAMED)
    return f"line{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers[:_MOST_NAMED]))}{more}"
