"""Text in, text out."""

import dataclasses
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from transformer import devices, generation, scoring
from transformer.config import DecodeConfig
from transformer.data import text
from transformer.errors import InputError
from transformer.loading import open_model
from transformer.pool import Request
from transformer.runs import Trained, Weights
from transformer.shortlist import Shortlist

log = logging.getLogger(__name__)

# Without `max_length`, a language model continues a prompt by at most this many tokens.
_CONTINUATION = 64


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    text: str
    score: float  # The log-probability, normalised for length.
    tokens: list[int]  # The generated ids, with the end token if there was one.
    cut_off: bool  # The length limit ended it.
    exact: bool | None = None  # Of exhaustive search: False if its budget ran out first.


@dataclasses.dataclass(frozen=True)
class Score:
    score: float  # The natural log-probability of the whole target, its end token included.
    pieces: list[str]
    piece_scores: list[float]


class Translator:
    """A model with its tokenizer. A decoder-only model continues its input instead."""

    def __init__(self, trained: Trained) -> None:
        self.config, self.tokenizer = trained.config, trained.tokenizer
        self.params = devices.replicate(trained.params)
        self._shortlists: dict[object, Shortlist] = {}

    def translate(self, lines: Iterable[str], **options: Any) -> list[str]:
        """The best output for each line. It takes the options of `search`."""
        return [found[0].text for found in self.search(lines, **options)]

    def search(
        self,
        lines: Iterable[str],
        *,
        prefix: str | None = None,
        target_prefix: str = "",
        first_line: int = 1,
        on_progress: Callable[[int], object] = lambda lines: None,
        **options: Any,
    ) -> list[list[Hypothesis]]:
        """The `n_best` hypotheses of each line, best first, or for sampling as they were drawn.

        Args:
            lines: One sentence or prompt each. A blank one gets one empty hypothesis.
            prefix: Put before each line; by default the one that the model was trained with.
            target_prefix: Every output starts with this text.
            first_line: The number of the first line, for messages and for seeding samples.
            on_progress: Called with the number of lines that were just finished.
            **options: Fields of `DecodeConfig`, in place of the model's own settings.
        """
        config, lines = self.decode_config(**options), _checked(lines)
        requests = [
            self.request(line, config, prefix=prefix, target_prefix=target_prefix, number=number)
            for number, line in enumerate(lines, first_line)
            if line.strip()
        ]
        on_progress(len(lines) - len(requests))
        outputs = generation.generate(
            self.config.model,
            self.params,
            config,
            self.tokenizer.special.end,
            requests,
            on_progress,
            self._shortlist(config),
        )
        blank = Hypothesis("", 0.0, [], False, True if config.search == "exhaustive" else None)
        results = [[blank] for _ in lines]
        for request, found in zip(requests, outputs, strict=True):
            if not found:
                raise InputError(
                    f"Line {request.line}: the search options rule out every output, "
                    "or the model's weights are not finite."
                )
            if found[0].exact is False:
                log.warning(
                    "Line %d: exhaustive search gave up at its search_budget of %d prefixes, so a "
                    "better output may exist. A lower max_length or length_penalty shortens it.",
                    request.line,
                    config.search_budget,
                )
            results[request.line - first_line] = [
                self._hypothesis(request, output, target_prefix, config) for output in found
            ]
        return results

    def score(
        self, sources: Iterable[str] | None, targets: Iterable[str], *, prefix: str | None = None
    ) -> list[Score]:
        """How likely each target is, given its source.

        For a language model the sources are prompts, and may be None.
        """
        model, targets = self.config.model, _checked(targets)
        if sources is None and model.has_encoder:
            raise InputError("This model translates, so scoring needs a source for each target.")
        sources = [""] * len(targets) if sources is None else _checked(sources)
        text.check_aligned("The source", len(sources), "the target", len(targets))
        pairs = []
        for number, (source, target) in enumerate(zip(sources, targets, strict=True), 1):
            ids = self.tokenizer.sentence(
                target.strip() if model.has_encoder else target, target=True
            )
            pair = scoring.Pair(*self._inputs(prefix, source, ""), ids)
            length = max(len(pair.source or ()), len(pair.prompt) + len(ids) - 1)
            if length > model.max_length:
                raise InputError(
                    f"Line {number} has {length} tokens, and the model takes {model.max_length}."
                )
            pairs.append(pair)
        results = scoring.log_probs(model, self.params, pairs, self.config.decode.batch_size or 32)
        return [
            Score(sum(scores), [self.tokenizer.piece(token) for token in pair.target], scores)
            for pair, scores in zip(pairs, results, strict=True)
        ]

    def decode_config(self, **options: Any) -> DecodeConfig:
        """The model's own settings with `options` over them.

        Where no search is named, `beam_size` asks for beam search and a sampling option for
        sampling.
        """
        sampling = sorted(options.keys() & {"temperature", "top_k", "top_p"})
        if "beam_size" in options or sampling:
            options.setdefault("search", "beam" if "beam_size" in options else "sample")
        if sampling and options["search"] != "sample":
            raise InputError(f"{sampling[0]} is for sampling, not for {options['search']} search.")
        config = self.config.decode.replace(options)
        config.check_tokens(self.config.model.vocab_size)
        return config

    def _shortlist(self, config: DecodeConfig) -> Shortlist | None:
        if config.shortlist is None:
            return None
        needed = (self.tokenizer.special.end, config.forced_first_token, config.forced_last_token)
        key = (config.shortlist, needed)
        if key not in self._shortlists:
            tokens: set[int] = set()
            for line in text.stream_lines(config.shortlist):
                tokens.update(self.tokenizer.encode(line, target=True))
            if not tokens:
                raise InputError(f"The shortlist {config.shortlist} has no text.")
            tokens.update(self.tokenizer.opening, (token for token in needed if token is not None))
            log.info(
                "The shortlist has %d of %d tokens.", len(tokens), self.config.model.vocab_size
            )
            self._shortlists[key] = Shortlist.of(self.config.model, self.params, tokens)
        return self._shortlists[key]

    def _inputs(
        self, prefix: str | None, line: str, target_prefix: str
    ) -> tuple[list[int] | None, list[int]]:
        """What the encoder reads, and what the decoder has read before its first prediction."""
        prefix = self.config.data.source_prefix if prefix is None else prefix
        tokenizer, start = self.tokenizer, [self.tokenizer.special.start]
        if not self.config.model.has_encoder:
            ids = tokenizer.encode(prefix + line + target_prefix, target=True)
            return None, ids if ids and tokenizer.special.bare_prompts else start + ids
        if target_prefix.strip():
            start += tokenizer.opening + tokenizer.encode(target_prefix.strip(), target=True)
        return tokenizer.sentence(prefix + line.strip()), start

    def request(
        self,
        line: str,
        config: DecodeConfig | None = None,
        *,
        prefix: str | None = None,
        target_prefix: str = "",
        number: int = 1,
    ) -> Request:
        """A line in tokens, with its own length limit."""
        config = config or self.config.decode
        source, prompt = self._inputs(prefix, line, target_prefix)
        longest, limit = self.config.model.max_length, _CONTINUATION
        if source is not None:
            if len(source) > longest:
                log.warning(
                    "Line %d has %d tokens; only its first %d are read.",
                    number,
                    len(source),
                    longest,
                )
                source = source[: longest - 1] + source[-1:]
            limit = int(config.length_ratio * len(source)) + config.length_margin
        if len(prompt) > longest:
            raise InputError(
                f"Line {number}: the prompt has {len(prompt)} tokens; the model takes {longest}."
            )
        limit = config.max_length or max(limit, config.min_length + 1)
        return Request(source, prompt, min(limit, longest - len(prompt) + 1), number)

    def _hypothesis(
        self,
        request: Request,
        output: generation.Output,
        target_prefix: str,
        config: DecodeConfig,
    ) -> Hypothesis:
        # With the prompt, because a piece's text can depend on what precedes it.
        words = self.tokenizer.decode(request.prompt + output.tokens)
        if request.source is None:
            words = target_prefix + words.removeprefix(self.tokenizer.decode(request.prompt))
        ended = output.tokens[-1] == self.tokenizer.special.end
        forced = config.forced_last_token is not None and len(output.tokens) == request.limit
        return Hypothesis(words, output.score, output.tokens, forced or not ended, output.exact)


def load(model: str | Path, *, weights: Weights = "best") -> Translator:
    """Opens a model.

    Args:
        model: A run directory, a transformers folder, or the name of a model on the Hub.
        weights: Of a run: the best on validation, or the latest checkpoint's average or last ones.
    """
    return Translator(open_model(model, weights))


def _checked(lines: Iterable[str]) -> list[str]:
    if isinstance(lines, str):
        raise TypeError("Pass a list of strings, not one string.")
    lines = list(lines)
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise TypeError(f"Line {number} is {type(line).__name__}, not str.")
        try:
            line.encode()
        except UnicodeEncodeError:
            raise InputError(f"Line {number} has a lone surrogate, which is not text.") from None
    return lines
