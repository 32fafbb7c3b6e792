"""The Python API for inference: `load` opens a model, and `Translator` works on text with it."""

import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from transformer import models
from transformer.config import DecodeConfig, Is
from transformer.data.reading import text
from transformer.data.rows import lay_out
from transformer.errors import InputError
from transformer.inference import device_weights, ensemble, precision
from transformer.inference.loading import open_model
from transformer.inference.searches import parallel
from transformer.inference.shortlist import Shortlists
from transformer.interface import Prompt, Tokens, Tree
from transformer.runtime import devices, user_files
from transformer.storage.runs import Trained, Weights
from transformer.translation import alignment, doubts, model_task, overlapping, scoring, stages
from transformer.translation import options as decode_options
from transformer.translation.job import Generate, Job
from transformer.translation.members import Members
from transformer.translation.requests import Requester, checked
from transformer.translation.resources import Resources
from transformer.translation.results import Activations, Encoding, Hypothesis, Score

if TYPE_CHECKING:
    from transformer.translation.glossary.source_terms import Glossary
    from transformer.translation.memory.store import Memory

# `search` overlaps windows of this many times the usual size. It has all lines at hand, and the
# device's batches run empty at the end of each window.
_LARGE_WINDOW = 8


class Translator:
    """A model with its tokenizer. It translates text, or continues it if it is decoder-only."""

    def __init__(
        self,
        trained: Trained,
        encoding: str | None = None,
        *,
        quiet: bool = False,
        others: Sequence[Trained] = (),
        longest: int | None = None,
        generate: Generate | None = None,
    ) -> None:
        """Sets up a translator for a model that is already open. Most callers use `load`.

        Args:
            trained: The model's config, tokenizer and weights.
            encoding: The encoding of a shortlist's, glossary's or memory's file.
            quiet: Leaves out the warnings of long lines and doubtful outputs.
            others: Further models of an ensemble. `config` and `params` stay those of `trained`.
            longest: Replaces the model's own limit on the tokens of a line.
            generate: Replaces `generation.generate`.
        """
        self.config, self.tokenizer = trained.config, trained.tokenizer
        self.trained = dataclasses.replace(trained, params=None)  # All but the weights.
        self._members = Members([trained, *others])
        self._resources = Resources(self.trained, encoding)
        self._shortlists = Shortlists(encoding)
        self._quiet, self._longest, self._generate = quiet, longest, generate

    @property
    def params(self) -> Tree:
        """The float32 weights, on the devices."""
        return self._members.weights[0].form(device_weights.PLAIN)

    @params.setter
    def params(self, params: Tree) -> None:
        self._members.replace_first(dataclasses.replace(self.trained, params=params, read=None))

    def translate(self, lines: Iterable[str], **options: Any) -> list[str]:
        """Returns the best output for each line. It takes the options of `search`."""
        best = [hypotheses[0] for hypotheses in self.search(lines, **options)]
        tally = doubts.Tally()
        tally.add(enumerate(best, options.get("first_line", 1)))
        self._warn_of_doubts(tally)
        return [hypothesis.text for hypothesis in best]

    def translate_document(self, content: str, kind: str, **options: Any) -> str:
        """Returns a document of a `kind` such as "md" or "po", with only its prose translated."""
        from transformer.translation import prose

        translation, tally = prose.translate_document(self, content, kind, **options)
        self._warn_of_doubts(tally)
        return translation

    def search(
        self,
        lines: Iterable[str],
        *,
        prefix: str | None = None,
        target_prefix: str = "",
        glossary: "str | Path | Mapping[str, str] | Glossary | None" = None,
        memory: "str | Path | Mapping[str, str] | Memory | None" = None,
        alignments: bool = False,
        first_line: int = 1,
        on_progress: Callable[[int], object] = lambda lines: None,
        **options: Any,
    ) -> list[list[Hypothesis]]:
        """Returns the `n_best` hypotheses of each line, best first, or samples as they were drawn.

        Args:
            lines: One sentence or prompt each. A blank one gets one empty hypothesis.
            prefix: Put before each line; by default the one that the model was trained with.
            target_prefix: Every output starts with this text.
            glossary: Source terms and the target terms that they call for, or their table.
            memory: A translation memory: pairs that are known to be right, or their table.
            alignments: Gives each hypothesis the links between the line's words and its own.
            first_line: The number of the first line, for messages and for seeding samples.
            on_progress: Called with the number of lines that were just finished.
            **options: Fields of `DecodeConfig`, in place of the model's own settings.
        """
        job = self.job(prefix, target_prefix, glossary, memory, alignments, on_progress, **options)
        texts, size = checked(lines), _LARGE_WINDOW * devices.lines_at_once()
        if devices.on_cpu() or len(texts) <= size:
            return stages.run(texts, job, first_line)
        return list(itertools.chain(*overlapping.run(text.windows(texts, size), job, first_line)))

    def search_windows(
        self, windows: Iterable[Sequence[str]], *, first_line: int = 1, **options: Any
    ) -> Generator[list[list[Hypothesis]], None, None]:
        """Yields the result of `search` for each window, which is a list of consecutive lines.

        On an accelerator it reads ahead, and works on the text of some windows during the search
        of another. Close the generator to stop that work early. A CPU takes one window at a time,
        since its cores are busy with the search.
        """
        if not devices.on_cpu():
            yield from overlapping.run(windows, self.job(**options), first_line)
            return
        for window in windows:
            yield self.search(window, first_line=first_line, **options)
            first_line += len(window)

    def job(
        self,
        prefix: str | None = None,
        target_prefix: str = "",
        glossary: object = None,
        memory: object = None,
        alignments: bool = False,
        on_progress: Callable[[int], object] = lambda lines: None,
        **options: Any,
    ) -> Job:
        """Checks the arguments of `search`, and returns the job that the stages work from."""
        requester = self.requester(self.decode_config(**options), prefix)
        config, prefix = requester.config, requester.prefix
        checked([prefix, target_prefix, config.system_prompt or ""], "A prefix")
        decode_options.check_model_supports(config, self.config, self.tokenizer)
        decode_options.check_chat_is_settled(config)
        parallel.check(config, self._members.configs, options, target_prefix)
        if alignments:
            alignment.check(self.config.model)
        if glossary is not None:
            decode_options.check_glossary(config, options)
        if config.shortlist and self._members.is_ensemble:
            raise InputError("An ensemble cannot use a shortlist.")
        decode_options.check_source_language(config.source_language)

        model_rules = model_task.rules(self.trained, config, prefix)
        rules = set() if config.raw else set(model_rules)
        if "sentences" in options:  # The caller's choice replaces the model's rule.
            rules.discard("sentences")
        # The shortlist is made first, while the float32 weights are still at hand.
        shortlist = self._shortlists.get(
            self._members.configs[0], self._members.weights[0], requester.tokenizer, config
        )
        is_exhaustive = config.search == "exhaustive"
        columns = model_task.columns(self.trained, prefix)
        return Job(
            members=self._members.in_precision(config.dtype, float32_weights=is_exhaustive),
            requester=requester,
            target_prefix=target_prefix,
            glossary=self._resources.glossary(glossary, prefix),
            term_encoder=None if glossary is None else self._resources.term_encoder,
            memories=self._resources.memories(memory, requester, target_prefix),
            shortlist=shortlist,
            alignments=alignments,
            on_progress=on_progress,
            rules=rules,
            language=model_task.language(self.trained, config, prefix),
            target_language=config.target_language or columns.get("target"),
            expectations=model_task.expectations(self.trained, translates=bool(model_rules)),
            generate=self._generate,
        )

    def score(
        self,
        sources: Iterable[str] | None,
        targets: Iterable[str],
        *,
        prefix: str | None = None,
        first_line: int = 1,
        **options: Any,
    ) -> list[Score]:
        """Returns the log-probability of each target, given its source.

        For a language model the sources are prompts, and may be None. The options are `tag`,
        `source_language`, `target_language`, `chat` and `system_prompt`.
        """
        requester, targets = self._scoring_requester(prefix, options), checked(targets)
        if sources is None and self.config.model.has_encoder:
            raise InputError("This model translates, so scoring needs a source for each target.")
        if sources is not None:
            decode_options.check_chat_is_settled(requester.config)
        sources = [""] * len(targets) if sources is None else checked(sources)
        members = self._members.in_precision(float32_weights=self.config.decode.dtype != "auto")
        return scoring.scores(members, requester, sources, targets, first_line)

    def activations(
        self,
        lines: Iterable[str],
        names: Iterable[str],
        *,
        targets: Iterable[str] | None = None,
        prefix: str | None = None,
        **options: Any,
    ) -> list[Activations]:
        """Returns intermediate values for each line and its target, by default its translation.

        `names` are such as "encoder.layers_0" or "decoder.layers_*.cross_attention.weights". It
        takes the options of `score`.
        """
        requester, lines = self._scoring_requester(prefix, options), checked(lines)
        member = self._members.single()
        if targets is None:
            n_bests = self.search(lines, prefix=prefix, raw=True, long_lines="fail", **options)
            target_ids = [n_best[0].tokens or [self.tokenizer.special.end] for n_best in n_bests]
        else:
            target_ids = scoring.answer_ids(requester, lines, checked(targets))
        pairs = scoring.token_pairs(requester, lines, target_ids, first_line=1)
        batch_size = self.config.decode.batch_size
        return scoring.activations(member, pairs, checked(names, "A name"), batch_size)

    def encode(
        self, lines: Iterable[str], *, prefix: str | None = None, **options: Any
    ) -> Encoding:
        """Returns the encoder's states and their mask. It takes `tag` and `source_language`."""
        sources = self._source_ids(lines, prefix, options)
        return scoring.encoding(self._members.single(), sources, self.config.decode.batch_size)

    def source_tokens(
        self,
        lines: Iterable[str],
        *,
        length: int | None = None,
        prefix: str | None = None,
        **options: Any,
    ) -> Tokens:
        """Returns the input of `models.encode`, padded to `length` or to the longest line."""
        sources = self._source_ids(lines, prefix, options, length)
        return lay_out([[ids] for ids in sources], length or max(map(len, sources), default=0))

    def prompt_tokens(
        self, lines: Iterable[str], *, prefix: str | None = None, **options: Any
    ) -> Prompt:
        """Returns the prompts that `models.sequences` takes. The options are those of `score`."""
        requester = self._scoring_requester(prefix, options)
        decode_options.check_chat_is_settled(requester.config)
        return scoring.prompts(requester, checked(lines))

    def target_tokens(
        self,
        lines: Iterable[str],
        targets: Iterable[str],
        *,
        prefix: str | None = None,
        **options: Any,
    ) -> np.ndarray:
        """Returns each target's ids after its line's prompt, [targets, length] padded with -1."""
        requester = self._scoring_requester(prefix, options)
        return scoring.outputs(requester, checked(lines), checked(targets))

    def rules(self, *, prefix: str | None = None, **options: Any) -> set[str]:
        """Returns the rules for real text that apply to this model. It takes `score`'s options."""
        config = self.decode_config(**_without_none(options))
        return model_task.rules(self.trained, config, self.trained.prefix(config.tag, prefix))

    def read_memory(
        self, path: str | Path, *, prefix: str | None = None, tag: str | None = None, **layout: Any
    ) -> "Memory":
        """Reads a translation memory once, for use in many searches.

        `layout` has options of the table, such as `source_column` or `header`.
        """
        return self._resources.read_memory(path, f"{tag or ''} {prefix or ''}", **layout)

    def read_glossary(
        self, path: str | Path, *, prefix: str | None = None, tag: str | None = None, **layout: Any
    ) -> "Glossary":
        """Reads a glossary once, for use in many searches. It takes what `read_memory` takes."""
        return self._resources.read_glossary(path, f"{tag or ''} {prefix or ''}", **layout)

    def as_memory(
        self, given: Any, *, prefix: str | None = None, tag: str | None = None
    ) -> "Memory":
        """Returns the memory that `search` would make of a file or of pairs."""
        return self._resources.memory(given, prefix, tag)

    def fingerprint(self) -> str:
        """Returns a digest of the weights, vocabulary, settings and the run's own memory."""
        memory = self.trained.memory and user_files.digest(self.trained.memory)
        facts = vars(self.trained) | {"tokenizer": self.tokenizer.fingerprint, "memory": memory}
        del facts["read"]
        digest = hashlib.sha256(repr((facts, self._members.configs, self._longest)).encode())
        for array in jax.tree.leaves([weights.original() for weights in self._members.weights]):
            digest.update(np.asarray(array).tobytes())
        return digest.hexdigest()

    def decode_config(self, **options: Any) -> DecodeConfig:
        """Returns the model's own decoding settings, overridden by `options`.

        Where no search is named, `beam_size` asks for beam search and a sampling option for
        sampling.
        """
        config = decode_options.merged(self.config.decode, options)
        config.check_tokens(self.config.model.vocab_size)
        precision.check(config.dtype)
        return config

    def requester(self, config: DecodeConfig | None = None, prefix: str | None = None) -> Requester:
        """Returns what turns lines into search requests, set to the languages of `config`."""
        config, tokenizer = decode_options.with_languages(
            config or self.config.decode, self.config, self.tokenizer
        )
        prefix = self._members.shared_prefix(config.tag, prefix)
        longest = self._longest or min(model.max_length for model in self._members.configs)
        model = self.config.model.replace(max_length=longest)
        reads_sentences = "sentences" in model_task.rules(self.trained, config, prefix)
        longest_sentence = self.config.data.max_length if reads_sentences else None
        data = self.config.data
        return Requester(model, tokenizer, config, prefix, self._quiet, longest_sentence, data)

    def _scoring_requester(self, prefix: str | None, options: Mapping[str, Any]) -> Requester:
        """Returns a requester for work without a search, which takes only options of the input."""
        allowed = DecodeConfig.having(Is.OF_INPUT)
        for name in options:
            if name not in allowed:
                raise TypeError(f"{name} is not among the options: {', '.join(allowed)}.")
        config = self.config.decode.replace(_without_none(options), sentences=False)
        decode_options.check_model_supports(config, self.config, self.tokenizer)
        return self.requester(config, prefix)

    def _source_ids(
        self,
        lines: Iterable[str],
        prefix: str | None,
        options: Mapping[str, Any],
        limit: int | None = None,
    ) -> list[list[int]]:
        """Returns the encoder's input for each line, and rejects a model without an encoder."""
        if not self.config.model.has_encoder:
            raise InputError("This is a language model, which has no encoder.")
        if not hasattr(models.build(self.config.model), "encode"):
            raise InputError(f"The family {self.config.model.family} has no encoder's states.")
        if self.tokenizer.languages:  # Any target language will do for the encoder.
            options = {"target_language": next(iter(self.tokenizer.languages)), **options}
        return scoring.source_ids(self._scoring_requester(prefix, options), checked(lines), limit)

    def _warn_of_doubts(self, tally: doubts.Tally) -> None:
        """Logs the doubts of a call that returns only text, which would not show them."""
        if tally.doubtful and not self._quiet:
            tally.log()


def load(
    model: str | Path | Sequence[str | Path],
    *,
    weights: Weights = "best",
    encoding: str | None = None,
    revision: str | None = None,
    dtype: str | None = None,
    ignore_edits: bool = False,
) -> Translator:
    """Opens a model, and returns its translator.

    Args:
        model: A run directory, a transformers folder, or the name of a model on the Hub. A list of
            them gives an ensemble, which has the first one's settings.
        weights: Which weights of a run to use: the best on validation, or the averaged or last
            ones of the latest checkpoint.
        encoding: The encoding of a shortlist's or a glossary's file, if that is not Unicode.
        revision: A branch, tag or commit on the Hub, of the first model. "name@revision" works too.
        dtype: Takes the place of the model's `decode.dtype`.
        ignore_edits: Opens a run even though it was trained with other formulas or extensions.
    """
    names = [model] if isinstance(model, str | os.PathLike) else list(model)
    if not names:
        raise InputError("An ensemble needs at least one model.")

    def opened(name: str | Path, revision: str | None = None) -> Trained:
        # The weights may be read again later, when the working directory is another.
        place = Path(name).absolute() if Path(name).is_dir() else name
        trained = open_model(name, weights, revision, ignore_edits)
        read = functools.partial(open_model, place, weights, revision, ignore_edits)
        return dataclasses.replace(trained, read=lambda: read().params)

    members = [opened(names[0], revision), *map(opened, names[1:])]
    ensemble.check(members, names)
    if dtype:
        config = members[0].config.replace({"decode.dtype": dtype})
        members[0] = dataclasses.replace(members[0], config=config)
    return Translator(members[0], encoding, others=members[1:])


def _without_none(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
