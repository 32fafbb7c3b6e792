"""The translation pipeline: a list of stages, each of which is a function from lines to lines."""

import dataclasses
import pkgutil
from collections.abc import Callable, Sequence

from transformer.translation import alignment, doubts, joining, mbr, searching, tokenising
from transformer.translation.job import Job, Stage
from transformer.translation.lines import Line, Part
from transformer.translation.results import Hypothesis


@dataclasses.dataclass(frozen=True)
class LazyStage:
    """A stage of an application, which is imported and run only for the jobs that need it."""

    name: str  # Such as "text.restoring:restore", relative to this package.
    is_needed: Callable[[Job], bool]
    skips_plain: bool = False  # Whether it could not change a plain line, and so gets none.

    def __call__(self, lines: list[Line], job: Job) -> list[Line]:
        if not self.is_needed(job):
            return lines
        stage: Stage = pkgutil.resolve_name(f"transformer.translation.{self.name}")
        if not self.skips_plain:
            return stage(lines, job)
        others = iter(stage([line for line in lines if not line.is_plain], job))
        return [line if line.is_plain else next(others) for line in lines]


def _has_text_rules(job: Job) -> bool:
    return bool(job.rules)


def _splits_sentences(job: Job) -> bool:
    return bool(job.rules) or job.config.sentences


def _reads_characters(job: Job) -> bool:
    """Returns whether the model is one such as a transliterator, and its input may be changed."""
    return job.expectations.by_characters and not (job.rules or job.config.raw)


def _bans_repeats(job: Job) -> bool:
    return bool(job.rules and job.config.no_repeat_ngram)


def _has_memory(job: Job) -> bool:
    return bool(job.memories)


def _has_glossary(job: Job) -> bool:
    return job.glossary is not None


# This stage runs the others on the sentences inside a message, such as the branches of a plural.
MESSAGES = LazyStage("text.messages:translate_by_sentences", _has_text_rules)

STAGES: list[Stage] = [
    # These stages divide each line into the parts that the model reads.
    LazyStage("memory.lookup:recall_lines", _has_memory),
    MESSAGES,
    LazyStage("text.plain:prepare", _has_text_rules),
    LazyStage("text.preprocessing:protect_spans", _has_text_rules, skips_plain=True),
    LazyStage("text.preprocessing:split_sentences", _splits_sentences, skips_plain=True),
    LazyStage("text.preprocessing:truecase", _has_text_rules, skips_plain=True),
    LazyStage("text.preprocessing:use_known_case", _reads_characters),
    tokenising.split_long_parts,
    LazyStage("text.preprocessing:copy_parts_without_letters", _has_text_rules, skips_plain=True),
    tokenising.tokenise,
    LazyStage("text.repeats:allow_source_repeats", _bans_repeats),
    LazyStage("memory.lookup:recall_sentences", _has_memory),
    LazyStage("memory.lookup:guide_by_near_matches", _has_memory),
    # These find, check and repair the hypotheses of each part.
    searching.search,
    LazyStage("text.retrying:retry_spans", _has_text_rules),
    LazyStage("text.retrying:retry_numbers", _has_text_rules),
    searching.retry_unknown_tokens,
    LazyStage("text.retrying:retry_without_punctuation", _has_text_rules),
    LazyStage("memory.lookup:rescore_without_guide", _has_memory),
    LazyStage("memory.lookup:doubt_copied_matches", _has_memory),
    LazyStage("text.span_checks:doubt_untranslated_spans", _has_text_rules, skips_plain=True),
    doubts.estimate_confidence,
    LazyStage("glossary.term_checks:doubt_misplaced", _has_glossary),
    LazyStage("text.lone_words:shorten", _has_text_rules),
    mbr.rerank,
    LazyStage("text.restoring:restore", _has_text_rules),
    # These join the parts into the hypotheses of the line, and annotate those.
    joining.join_parts,
    alignment.align,
    doubts.note_unknown_characters,
    LazyStage("glossary.term_checks:note_unplaced", _has_glossary),
    LazyStage("memory.lookup:note_matches", _has_memory),
]


def run(texts: Sequence[str], job: Job, first_line: int = 1) -> list[list[Hypothesis]]:
    """Passes the texts through all stages, and returns the hypotheses of each."""
    # A copy of the requester holds the tokens of these texts, since the job may outlive them.
    job = dataclasses.replace(job, requester=dataclasses.replace(job.requester))
    lines = [
        Line(number, text, [Part(text)] if text else [])
        for number, text in enumerate(texts, first_line)
    ]
    for stage in STAGES:
        job.on_progress(0)  # A server raises an error here once its client has gone.
        lines = stage(lines, job)
    return [list(line.hypotheses) for line in lines]
