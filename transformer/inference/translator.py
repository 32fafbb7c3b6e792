"""Text in, text out."""

import collections
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from transformer.config import DecodeConfig, ModelConfig
from transformer.data.glossary import Glossary, holds
from transformer.data.reading import text
from transformer.data.rows import lay_out
from transformer.errors import InputError
from transformer.inference import alignment, doubts, ensemble, precision, preparing, scoring, terms
from transformer.inference import options as settings
from transformer.inference.encoding import encode
from transformer.inference.loading import open_model
from transformer.inference.requests import Fate, Part, Requester
from transformer.inference.results import Encoding, Hypothesis, Score, joined
from transformer.inference.searching import Searcher
from transformer.inference.shortlist import Shortlists
from transformer.interface import Tokens
from transformer.runtime import devices
from transformer.storage.runs import Trained, Weights


class Translator:
    """A model with its tokenizer. A decoder-only model continues its input instead."""

    def __init__(
        self,
        trained: Trained,
        encoding: str | None = None,
        *,
        quiet: bool = False,
        others: Sequence[Trained] = (),
    ) -> None:
        """With `quiet`, long lines and doubtful input get no warning.

        With `others` it is an ensemble, whose config and params are those of its first member.
        """
        self.config, self.tokenizer = trained.config, trained.tokenizer
        self.params = devices.replicate(trained.params)
        self._others = [(one.config.model, devices.replicate(one.params)) for one in others]
        self._prefixes = [
            dataclasses.replace(one, params=None).prefix for one in (trained, *others)
        ]
        self._encoding, self._quiet = encoding, quiet
        self._reads_paragraphs = trained.training_text.get("several_sentences", 0) > 0.5
        self._doubts = doubts.Doubts(trained.training_text, trained.tokenizer)
        self._shortlists, self._speller = Shortlists(encoding), terms.Speller(trained.tokenizer)
        self._preparer = preparing.Preparer()

    def translate(self, lines: Iterable[str], **options: Any) -> list[str]:
        """The best output for each line. It takes the options of `search`."""
        best = [found[0] for found in self.search(lines, **options)]
        if not self._quiet:  # A text alone does not show it.
            numbered = enumerate(best, options.get("first_line", 1))
            doubts.warn_of_cut_off([number for number, one in numbered if one.cut_off])
        return [one.text for one in best]

    def search(
        self,
        lines: Iterable[str],
        *,
        prefix: str | None = None,
        target_prefix: str = "",
        glossary: str | Path | Mapping[str, str] | Glossary | None = None,
        alignments: bool = False,
        first_line: int = 1,
        on_progress: Callable[[int], object] = lambda lines: None,
        **options: Any,
    ) -> list[list[Hypothesis]]:
        """The `n_best` hypotheses of each line, best first, or for sampling as they were drawn.

        Args:
            lines: One sentence or prompt each. A blank one gets one empty hypothesis.
            prefix: Put before each line; by default the one that the model was trained with.
            target_prefix: Every output starts with this text.
            glossary: Source terms and the target terms that they call for, or their file.
            alignments: Gives each hypothesis the links between the line's words and its own.
            first_line: The number of the first line, for messages and for seeding samples.
            on_progress: Called with the number of lines that were just finished.
            **options: Fields of `DecodeConfig`, in place of the model's own settings.
        """
        requester = self.requester(self.decode_config(**options), prefix)
        config, numbered = requester.config, dict(enumerate(_checked(lines), first_line))
        _checked([requester.prefix, target_prefix, config.system_prompt or ""], "A prefix")
        settings.check_fit(config, self.config, self.tokenizer)
        settings.check_chat_is_settled(config)
        if alignments:
            alignment.check(self.config.model)
        if isinstance(glossary, str | Path):
            glossary = Glossary.read(glossary, self._encoding)
        elif isinstance(glossary, Mapping):
            glossary = Glossary(glossary)
        elif not isinstance(glossary, Glossary | None):
            raise TypeError("glossary must be a file, or a dictionary of source and target terms.")
        if config.shortlist and self._others:
            raise InputError("An ensemble cannot use a shortlist.")

        parts: list[Part] = []
        fates: dict[int, Fate] = {}
        for number, line in numbered.items():
            own, fates[number] = requester.parts(line, target_prefix, number)
            parts += own
        on_progress(len(numbered) - len(parts))
        searcher = Searcher(
            [(self.config.model, self.params), *self._others],
            requester,
            target_prefix,
            self._shortlists.get(self.config.model, self.params, requester.tokenizer, config),
            on_progress,
            self._preparer,
        )
        if glossary is None:
            found = searcher.plain(parts)
        else:
            beam = terms.search_for(config, options)
            found = searcher.with_glossary(parts, glossary, self._speller, beam)

        indices = collections.defaultdict(list)  # Of each line's parts.
        for i, part in enumerate(parts):
            indices[part.request.line].append(i)
        links = (
            alignment.link(self.config.model, self.params, requester, parts, found)
            if alignments
            else None
        )
        blank = Hypothesis("", 0.0, [], False, True if config.search == "exhaustive" else None)
        results: dict[int, list[Hypothesis]] = {}
        for number, line in numbered.items():
            unknown = self._unknown(requester.prefix + line, target_prefix) if line else None
            wanted, results[number] = glossary.targets(line) if glossary else [], []
            for rank, pieces in enumerate(zip(*(found[i] for i in indices[number]), strict=False)):
                one = joined(pieces)
                own_links = [links[i][rank] for i in indices[number]] if links else None
                facts: dict[str, Any] = {
                    "long_line": fates[number],
                    "unknown": unknown,
                    "unplaced": [term for term in wanted if not holds(one.text, term)] or None,
                    "alignments": own_links and alignment.spelled(line, one.text, own_links),
                }
                results[number].append(dataclasses.replace(one, **facts))
            if not line:
                results[number] = [
                    dataclasses.replace(blank, alignments="" if alignments else None)
                ]
        if not self._quiet:
            doubts.warn_of_unknown({n: own[0].unknown for n, own in results.items()})
            terms.warn_of_unplaced(
                {n: own[0].unplaced for n, own in results.items()}, self._speller
            )
            self._doubts.about(parts, [own[0] for own in found], config)
        return list(results.values())

    def score(
        self,
        sources: Iterable[str] | None,
        targets: Iterable[str],
        *,
        prefix: str | None = None,
        first_line: int = 1,
        **options: Any,
    ) -> list[Score]:
        """How likely each target is, given its source.

        For a language model the sources are prompts, and may be None. The options that count are
        `tag`, `source_language`, `target_language`, `chat` and `system_prompt`.
        """
        requester, targets = self._reader(prefix, options), _checked(targets)
        model, tokenizer = requester.model, requester.tokenizer
        if sources is None and model.has_encoder:
            raise InputError("This model translates, so scoring needs a source for each target.")
        if sources is not None:
            settings.check_chat_is_settled(requester.config)
        sources = [""] * len(targets) if sources is None else _checked(sources)
        if len(sources) != len(targets):
            raise text.misaligned("The source", len(sources), "the target", len(targets))
        pairs = []
        for number, (source, target) in enumerate(zip(sources, targets, strict=True), first_line):
            ids = tokenizer.sentence(target.strip() if model.has_encoder else target, target=True)
            pair = scoring.Pair(*requester.inputs(source), ids)
            length = max(len(pair.source or ()), len(pair.prompt) + len(ids) - 1)
            _check_length(number, length, model.max_length)
            pairs.append(pair)
        each = [
            scoring.log_probs(self._typed(own), params, pairs, self.config.decode.batch_size or 32)
            for own, params in [(self.config.model, self.params), *self._others]
        ]
        results = map(ensemble.mean_of_scores, zip(*each, strict=True))
        unknown = list(map(self._unknown, sources, targets))
        if not self._quiet:
            doubts.warn_of_unknown(dict(enumerate(unknown, first_line)))
        return [
            Score(sum(scores), list(map(tokenizer.piece, pair.target)), scores, characters)
            for pair, scores, characters in zip(pairs, results, unknown, strict=True)
        ]

    def encode(
        self, lines: Iterable[str], *, prefix: str | None = None, **options: Any
    ) -> Encoding:
        """The encoder's states and their mask. It takes `tag` and `source_language`."""
        if self._others:
            raise InputError("An ensemble has several encoders. Load one of its models alone.")
        sources = self._sources(lines, prefix, options)
        model = self._typed(self.config.model)
        return encode(model, self.params, sources, self.config.decode.batch_size or 32)

    def source_tokens(
        self,
        lines: Iterable[str],
        *,
        length: int | None = None,
        prefix: str | None = None,
        **options: Any,
    ) -> Tokens:
        """What the encoder reads, padded to `length` or to the longest, for `models.encode`."""
        sources = self._sources(lines, prefix, options, length)
        return lay_out([[ids] for ids in sources], length or max(map(len, sources), default=0))

    def decode_config(self, **options: Any) -> DecodeConfig:
        """The model's own settings with `options` over them.

        Where no search is named, `beam_size` asks for beam search and a sampling option for
        sampling.
        """
        config = settings.over(self.config.decode, options)
        config.check_tokens(self.config.model.vocab_size)
        precision.check(config.dtype)
        return config

    def _sources(
        self,
        lines: Iterable[str],
        prefix: str | None,
        options: Mapping[str, Any],
        most: int | None = None,
    ) -> list[list[int]]:
        if not self.config.model.has_encoder:
            raise InputError("This is a language model, which has no encoder.")
        if self.tokenizer.languages:  # The encoder does not see which is to be written.
            options = {"target_language": next(iter(self.tokenizer.languages)), **options}
        requester, lines = self._reader(prefix, options), _checked(lines)
        sources = [requester.inputs(line)[0] or [] for line in lines]
        for number, ids in enumerate(sources, 1):
            _check_length(number, len(ids), min(most or len(ids), requester.model.max_length))
        if not self._quiet:
            doubts.warn_of_unknown({n: self._unknown(x, "") for n, x in enumerate(lines, 1)})
        return sources

    def _typed(self, model: ModelConfig) -> ModelConfig:
        return precision.model_for(model, self.config.decode.dtype)

    def _unknown(self, source: str, target: str) -> str | None:
        lacks = self.tokenizer.unknown_characters
        return "".join(dict.fromkeys(lacks(source) + lacks(target, target=True))) or None

    def _reader(self, prefix: str | None, options: Mapping[str, Any]) -> Requester:
        """For work without a search, which takes only the options that shape the input."""
        for name in options.keys() - set(DecodeConfig.OF_INPUT):
            raise TypeError(f"{name} is not among the options: {', '.join(DecodeConfig.OF_INPUT)}.")
        given = {name: value for name, value in options.items() if value is not None}
        config = self.config.decode.replace(given, sentences=False)
        settings.check_fit(config, self.config, self.tokenizer)
        return self.requester(config, prefix)

    def requester(self, config: DecodeConfig | None = None, prefix: str | None = None) -> Requester:
        """What turns lines into requests. Its tokenizer and config are set to the languages."""
        config, tokenizer = settings.with_languages(
            config or self.config.decode, self.config, self.tokenizer
        )
        first, *others = dict.fromkeys(own(config.tag, prefix) for own in self._prefixes)
        if others:
            raise InputError(
                f"The ensemble's models were trained with different prefixes, {first!r} and "
                f"{others[0]!r}. Give the one to use as prefix."
            )
        members = [self.config.model, *(model for model, _ in self._others)]
        shortest = min(members, key=lambda model: model.max_length)
        # A summariser, or a translator of paragraphs, is not to be given single sentences.
        is_summary = config.min_length > 0 or "summar" in first.lower()
        sentence = None if is_summary or self._reads_paragraphs else self.config.data.max_length
        return Requester(shortest, tokenizer, config, first, self._quiet, sentence)


def load(
    model: str | Path | Sequence[str | Path],
    *,
    weights: Weights = "best",
    encoding: str | None = None,
    revision: str | None = None,
    dtype: str | None = None,
    ignore_edits: bool = False,
) -> Translator:
    """Opens a model.

    Args:
        model: A run directory, a transformers folder, or the name of a model on the Hub. A list of
            them gives an ensemble, which has the first one's settings.
        weights: Of a run: the best on validation, or the latest checkpoint's average or last ones.
        encoding: Of a shortlist's or a glossary's file, if that is not Unicode.
        revision: A branch, tag or commit on the Hub, of the first model. "name@revision" works too.
        dtype: Takes the place of the model's `decode.dtype`.
        ignore_edits: Opens a run even though it was trained with other formulas or extensions.
    """
    names = [model] if isinstance(model, str | os.PathLike) else list(model)
    if not names:
        raise InputError("An ensemble needs at least one model.")
    members = [open_model(names[0], weights, revision, ignore_edits)]
    members += [open_model(name, weights, ignore_edits=ignore_edits) for name in names[1:]]
    ensemble.check(members, names)
    if dtype:
        config = members[0].config.replace({"decode.dtype": dtype})
        members[0] = dataclasses.replace(members[0], config=config)
    return Translator(members[0], encoding, others=members[1:])


def _check_length(number: int, length: int, most: int) -> None:
    if length > most:
        raise InputError(f"Line {number} has {length} tokens, and the model takes {most}.")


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
