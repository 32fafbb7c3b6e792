"""Text in, text out."""

import collections
import dataclasses
import logging
import typing
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from transformer.config import DecodeConfig, seams
from transformer.data import sentences
from transformer.data.reading import text
from transformer.errors import InputError
from transformer.inference import doubts, generation, scoring, shortlist
from transformer.inference.loading import open_model
from transformer.inference.pool import Request
from transformer.inference.requests import Fate, Requester
from transformer.inference.shortlist import Shortlist
from transformer.runtime import devices, files
from transformer.storage.runs import Trained, Weights

log = logging.getLogger(__name__)

_OUR_SEARCHES = typing.get_args(DecodeConfig.kinds()["search"])


@dataclasses.dataclass(frozen=True)
class Hypothesis:
    text: str
    score: float  # The log-probability, normalised for length.
    tokens: list[int]  # The generated ids, with the end token if there was one.
    cut_off: bool  # The length limit ended it.
    exact: bool | None = None  # Of exhaustive search: False if its budget ran out first.
    long_line: Fate = None  # What was done to an input that was too long for the model.
    unknown: str | None = None  # Characters of the input that the vocabulary lacks.


@dataclasses.dataclass(frozen=True)
class Score:
    score: float  # The natural log-probability of the whole target, its end token included.
    pieces: list[str]
    piece_scores: list[float]
    unknown: str | None = None  # Characters of either side that the vocabulary lacks.


class Translator:
    """A model with its tokenizer. A decoder-only model continues its input instead."""

    def __init__(
        self, trained: Trained, encoding: str | None = None, *, quiet: bool = False
    ) -> None:
        """With `quiet`, long lines and doubtful input get no warning."""
        self.config, self.tokenizer = trained.config, trained.tokenizer
        self.params = devices.replicate(trained.params)
        self._encoding, self._quiet = encoding, quiet
        self._prefix = dataclasses.replace(trained, params=None).prefix
        self._doubts = doubts.Doubts(trained.training_text)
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
        requester = self._requester(config, prefix)
        _checked([requester.prefix, target_prefix], "A prefix")
        if config.sentences and not self.config.model.has_encoder:
            raise InputError(
                "sentences is for translators; a language model continues whole lines."
            )
        requests: list[Request] = []
        fates: dict[int, Fate] = {}
        for number, line in enumerate(lines, first_line):
            parts, fates[number] = requester.requests(line, target_prefix, number)
            requests += parts
        on_progress(len(lines) - len(requests))
        end, listed = self.tokenizer.special.end, self._shortlist(config)
        outputs = generation.generate(
            self.config.model, self.params, config, end, requests, on_progress, listed
        )

        parts_of = collections.defaultdict(list)
        for request, found in zip(requests, outputs, strict=True):
            _check_found(request, found, config)
            hypotheses = [self._hypothesis(request, one, target_prefix, config) for one in found]
            parts_of[request.line].append(hypotheses)
        blank = Hypothesis("", 0.0, [], False, True if config.search == "exhaustive" else None)
        unknown = {
            n: self._unknown(requester.prefix + line, target_prefix) if line else None
            for n, line in enumerate(lines, first_line)
        }
        results = [
            [
                _joined(parts, fate, unknown[number])
                for parts in zip(*parts_of[number], strict=False)
            ]
            or [blank]
            for number, fate in fates.items()
        ]
        if not self._quiet:
            doubts.warn_of_unknown(unknown)
            for source, _, _, number in () if config.sentences else requests:
                if source and len(parts_of[number]) == 1:
                    line, best = lines[number - first_line], results[number - first_line][0]
                    ratio = len(best.tokens) / len(source)
                    self._doubts.about_sentences(number, line, best.text, ratio)
        return results

    def score(
        self,
        sources: Iterable[str] | None,
        targets: Iterable[str],
        *,
        prefix: str | None = None,
        tag: str | None = None,
    ) -> list[Score]:
        """How likely each target is, given its source.

        For a language model the sources are prompts, and may be None.
        """
        model, targets = self.config.model, _checked(targets)
        if sources is None and model.has_encoder:
            raise InputError("This model translates, so scoring needs a source for each target.")
        sources = [""] * len(targets) if sources is None else _checked(sources)
        if len(sources) != len(targets):
            raise text.misaligned("The source", len(sources), "the target", len(targets))
        pairs, requester = [], self._requester(self.decode_config(tag=tag) if tag else None, prefix)
        for number, (source, target) in enumerate(zip(sources, targets, strict=True), 1):
            ids = self.tokenizer.sentence(
                target.strip() if model.has_encoder else target, target=True
            )
            pair = scoring.Pair(*requester.inputs(source), ids)
            length = max(len(pair.source or ()), len(pair.prompt) + len(ids) - 1)
            if length > model.max_length:
                raise InputError(
                    f"Line {number} has {length} tokens, and the model takes {model.max_length}."
                )
            pairs.append(pair)
        results = scoring.log_probs(model, self.params, pairs, self.config.decode.batch_size or 32)
        unknown = list(map(self._unknown, sources, targets))
        if not self._quiet:
            doubts.warn_of_unknown(dict(enumerate(unknown, 1)))
        return [
            Score(sum(scores), list(map(self.tokenizer.piece, pair.target)), scores, characters)
            for pair, scores, characters in zip(pairs, results, unknown, strict=True)
        ]

    def decode_config(self, **options: Any) -> DecodeConfig:
        """The model's own settings with `options` over them.

        Where no search is named, `beam_size` asks for beam search and a sampling option for
        sampling.
        """
        sampling = sorted(options.keys() & {"temperature", "top_k", "top_p"})
        search = options.get("search", self.config.decode.search)
        if search in _OUR_SEARCHES:  # What the options mean to another is its own affair.
            if "beam_size" in options or sampling:
                options.setdefault("search", "beam" if "beam_size" in options else "sample")
            if sampling and options["search"] != "sample":
                raise InputError(
                    f"{sampling[0]} is for sampling, not for {options['search']} search."
                )
        config = seams.resolved(self.config.decode.replace(options))
        config.check_tokens(self.config.model.vocab_size)
        return config

    def _unknown(self, source: str, target: str) -> str | None:
        lacks = self.tokenizer.unknown_characters
        return "".join(dict.fromkeys(lacks(source) + lacks(target, target=True))) or None

    def _shortlist(self, config: DecodeConfig) -> Shortlist | None:
        if not config.shortlist:
            return None
        path = files.local(config.shortlist)
        version = (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None
        needed = (self.tokenizer.special.end, config.forced_first_token, config.forced_last_token)
        key = (config.shortlist, version, needed)
        if key not in self._shortlists:
            lines = text.stream_lines(config.shortlist, self._encoding)
            model = self.config.model
            counts = shortlist.count_tokens(
                lines, self.tokenizer, model.vocab_size, config.shortlist
            )
            counts[[*self.tokenizer.opening, *(t for t in needed if t is not None)]] += 2
            self._shortlists = {key: Shortlist.of(model, self.params, counts)}
        return self._shortlists[key]

    def _requester(self, config: DecodeConfig | None, prefix: str | None) -> Requester:
        config = config or self.config.decode
        prefix = self._prefix(config.tag, prefix)
        return Requester(self.config.model, self.tokenizer, config, prefix, self._quiet)

    def request(
        self,
        line: str,
        config: DecodeConfig | None = None,
        prefix: str | None = None,
        target_prefix: str = "",
        number: int = 1,
    ) -> Request:
        """A line in tokens, with its own length limit.

        Of a source that is too long it keeps the start, and of a language model's prompt the end.
        """
        return self._requester(config, prefix).request(line, target_prefix, number)

    def _hypothesis(
        self,
        request: Request,
        output: generation.Output,
        target_prefix: str,
        config: DecodeConfig,
    ) -> Hypothesis:
        # With the prompt, because a piece's text can depend on what precedes it.
        ended = output.tokens[-1] == self.tokenizer.special.end
        decode, ids = self.tokenizer.decode, request.prompt + output.tokens
        prompt = request.prompt
        if config.keep_special_tokens:  # But for those that frame every text.
            frame = {
                self.tokenizer.special.start,
                self.tokenizer.special.end,
                *self.tokenizer.opening,
            }
            decode = self.tokenizer.decode_all
            ids, prompt = ([token for token in one if token not in frame] for one in (ids, prompt))
        words = decode(ids)
        if request.source is None:
            words = target_prefix + words.removeprefix(decode(prompt))
        forced = config.forced_last_token is not None and len(output.tokens) == request.limit
        return Hypothesis(words, output.score, output.tokens, forced or not ended, output.exact)


def load(
    model: str | Path, *, weights: Weights = "best", encoding: str | None = None
) -> Translator:
    """Opens a model.

    Args:
        model: A run directory, a transformers folder, or the name of a model on the Hub.
        weights: Of a run: the best on validation, or the latest checkpoint's average or last ones.
        encoding: Of a shortlist's file, if that is not Unicode.
    """
    return Translator(open_model(model, weights), encoding)


def _check_found(request: Request, found: list[generation.Output], config: DecodeConfig) -> None:
    if not found:
        raise InputError(
            f"Line {request.line}: the search options rule out every output, "
            "or the model's weights are not finite."
            + f" The rule {config.rule} may also have made NaN of -inf."
            * bool(config.rule)
        )
    if found[0].exact is False:
        log.warning(
            "Line %d: exhaustive search gave up at its search_budget of %d prefixes, so a "
            "better output may exist. A lower max_length or length_penalty shortens it.",
            request.line,
            config.search_budget,
        )


def _joined(parts: Sequence[Hypothesis], fate: Fate, unknown: str | None) -> Hypothesis:
    """One hypothesis for the parts of a line. Their scores count by their lengths."""
    if len(parts) == 1:
        return dataclasses.replace(parts[0], long_line=fate, unknown=unknown)
    tokens = [token for part in parts for token in part.tokens]
    return Hypothesis(
        sentences.join(part.text for part in parts),
        sum(part.score * len(part.tokens) for part in parts) / len(tokens),
        tokens,
        any(part.cut_off for part in parts),
        None if parts[0].exact is None else all(part.exact for part in parts),
        fate,
        unknown,
    )


def _checked(lines: Iterable[str], name: str = "") -> list[str]:
    """The lines as a file's would be read."""
    if isinstance(lines, str):
        raise TypeError("Pass a list of strings, not one string.")
    lines = list(lines)
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise TypeError(f"{name or f'Line {number}'} is {type(line).__name__}, not str.")
        text.refuse_surrogates(line, name or f"Line {number}")
    return list(map(text.clean, lines))
