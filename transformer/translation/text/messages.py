"""The stage that translates a line which is a program's message, such as "E&xit" or a plural."""

import functools
from collections.abc import Mapping, Sequence

from transformer.data import language_codes
from transformer.data.reading import headings
from transformer.messages import structure
from transformer.messages.accelerators import Accelerators
from transformer.translation import stages
from transformer.translation.job import Job
from transformer.translation.lines import Line, Part
from transformer.translation.results import Hypothesis


def translate_by_sentences(lines: list[Line], job: Job) -> list[Line]:
    """Passes the plain sentences of each message through all stages. Its line needs no parts."""
    if "items" not in job.rules or job.target_prefix or job.alignments:
        return lines
    sentences = {
        index: _sentences(line.text, job)
        for index, line in enumerate(lines)
        if line.parts and structure.MAY_HAVE_STRUCTURE.search(line.text)
    }
    inner = [
        Line(lines[index].number, text, [Part(text)])
        for index, texts in sentences.items()
        for text in texts
    ]
    if not inner:
        return lines
    inner_job = job.for_retries()
    for stage in stages.STAGES:
        if stage is not stages.MESSAGES:
            inner = stage(inner, inner_job)
    results, lines = iter(inner), list(lines)
    for index, texts in sentences.items():
        n_bests = [next(results).hypotheses for _ in texts]
        ranks = (dict(zip(texts, rank, strict=True)) for rank in zip(*n_bests, strict=False))
        joined = map(functools.partial(_joined, lines[index].text, job), ranks)
        if hypotheses := [hypothesis for hypothesis in joined if hypothesis]:
            lines[index] = lines[index]._replace(parts=[], hypotheses=hypotheses)
    return lines


def _accelerators(job: Job) -> Accelerators:
    """Returns the accelerator detector for single lines. Its dictionary is the vocabulary."""

    def is_one_token(word: str) -> bool:
        return 1 in map(job.requester.token_count, (word, word.lower()))

    return Accelerators(is_word=is_one_token)


def _language(job: Job) -> str | None:
    """Returns the code of the target language, which a prefix or a column may give by name."""
    name = job.target_language
    return name and (language_codes.standard(name) or headings.language(name))


def _sentences(message: str, job: Job) -> Sequence[str]:
    """Returns the distinct sentences of a message, or none if it is to be read as any line is."""
    sentences = dict[str, str]()
    is_valid = structure.translated(
        message, lambda text: sentences.setdefault(text, text), _language(job), _accelerators(job)
    )
    return list(sentences) if is_valid and message not in sentences else []


def _joined(message: str, job: Job, outputs: Mapping[str, Hypothesis]) -> Hypothesis | None:
    """Returns one hypothesis for a message, with the doubts of all its sentences."""

    def translation(sentence: str) -> str:
        return outputs[sentence].text.rstrip() + sentence.removeprefix(sentence.rstrip())

    text = structure.translated(message, translation, _language(job), _accelerators(job))
    if not text:
        return None
    parts = list(outputs.values())
    return min(parts, key=lambda part: part.confidence).replace(
        text=text,
        tokens=[token for part in parts for token in part.tokens],
        cut_off=any(part.cut_off for part in parts),
        doubts=list(dict.fromkeys(doubt for part in parts for doubt in part.doubts)),
        unplaced=[term for part in parts for term in part.unplaced or ()] or None,
        matches=[match for part in parts for match in part.matches or ()] or None,
    )
