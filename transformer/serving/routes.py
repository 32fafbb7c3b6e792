"""A route is a model that is set up for one pair of languages. It translates a client's texts."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from transformer import documents
from transformer.data.reading import headings
from transformer.errors import InputError
from transformer.inference.searches import parallel
from transformer.serving.clients import Client
from transformer.serving.languages import Language, LanguagePair
from transformer.serving.resources import Resource
from transformer.translation import prose, stages
from transformer.translation.job import Job
from transformer.translation.results import Hypothesis
from transformer.translation.translator import Translator, checked

_LINE_END = re.compile(r"(\r\n|\n|\r)")
# A longer sentence is split, since the largest length bucket is compiled before the first request.
_MAX_TOKENS = 1024
_PAGE = "The html"  # Messages call a text of HTML this.


class Translation(NamedTuple):
    """The translation of one of a request's texts, which may have several lines."""

    text: str
    alternatives: list[str]
    confidence: float  # The lowest confidence of its lines.
    doubts: list[str]  # The doubts about any of its lines.


class Route(NamedTuple):
    source: Language
    target: Language
    job: Job
    resources: Sequence[Resource] = ()  # Its memory and its glossary, if it has them.

    def texts(self, texts: Sequence[str], alternatives: int = 0) -> list[Translation]:
        """Translates each line of the texts as `decode` would, and keeps the line ends."""
        translations = {text: found for text in texts if (found := self._recalled_message(text))}
        # In a split text, lines and their ends alternate.
        split_texts = {text: _LINE_END.split(text) for text in texts if text not in translations}
        lines = [line for parts in split_texts.values() for line in parts[::2]]
        n_bests = iter(self._search(lines, 1 + alternatives))
        for text, parts in split_texts.items():
            line_ends = [*parts[1::2], ""]
            translations[text] = _joined([next(n_bests) for _ in line_ends], line_ends)
        return [translations[text] for text in texts]

    def _recalled_message(self, text: str) -> Translation | None:
        """Returns a catalogue's translation of a text of several lines, if a memory has it."""
        for memory in self.job.memories if "\n" in text else ():
            for entry in reversed(memory.entries((text,))):
                if entry.sources == (text,):
                    return Translation(entry.targets[0], [], confidence=1.0, doubts=[])
        return None

    def pages(self, pages: Sequence[str]) -> list[Translation]:
        """Translates texts of HTML. The paragraphs of all of them are searched together."""
        if "items" not in self.job.rules:
            raise InputError("This model cannot keep tags, so it takes no html.")

        def translated(html: str) -> Translation:
            text, paragraphs = documents.rewrite(
                html,
                "html",
                lambda lines: [best[line].text for line in lines],
                name=_PAGE,
                language=self.target.code,
            )
            return _translation(
                text, [], [prose.judged(paragraph, best) for paragraph in paragraphs]
            )

        lines = list(dict.fromkeys(line for html in pages for line in _lines_of_page(html)))
        best = {line: n_best[0] for line, n_best in zip(lines, self._search(lines, 1), strict=True)}
        return list(map(translated, pages))

    def refreshed(self) -> "Route":
        """Returns this route with what its memory and its glossary hold now."""
        job = self.job
        for resource in self.resources:
            job = resource.applied(job, (self.source.code, self.target.code))
        return Route(self.source, self.target, job)

    def for_client(self, client: Client) -> "Route":
        """Returns this route for one request, whose work ends when its client hangs up."""
        assert self.job.generate, "The job must come from `batching.batched`."
        job = dataclasses.replace(
            self.job,
            generate=functools.partial(self.job.generate, client=client),
            on_progress=lambda _: client.check(),
        )
        return self._replace(job=job)

    def _search(self, lines: Sequence[str], count: int) -> list[list[Hypothesis]]:
        """Returns up to `count` hypotheses for each line, and no more than the beam holds."""
        job = self.job
        count = min(count, job.config.hypotheses)
        if count > 1:
            requester = dataclasses.replace(job.requester, config=job.config.replace(n_best=count))
            job = dataclasses.replace(job, requester=requester)
        return stages.run(checked(lines), job)


def job_for(
    translator: Translator, pair: LanguagePair, prefix: str | None, options: Mapping[str, Any]
) -> Job:
    """Returns a job that logs nothing of any line.

    It uses the run's own memory only if the `options` ask for it, since that gives the training
    text to any client.
    """
    tag, source, target = pair.direction
    defaults: dict[str, Any] = {"n_best": 1, "tag": tag, "own_memory": False}
    if translator.tokenizer.languages:
        defaults |= {"source_language": source, "target_language": target}
    elif source and (code := headings.language(source)):  # It guides the split into sentences.
        defaults["source_language"] = code
    job = translator.job(prefix, **{**defaults, **options})
    if job.config.search not in ("beam", "greedy") and not parallel.is_chosen(job.config):
        raise InputError(f"search={job.config.search} cannot be served. Give a --beam_size.")
    model = job.requester.model.replace(max_length=min(job.requester.model.max_length, _MAX_TOKENS))
    requester = dataclasses.replace(job.requester, model=model, quiet=True)
    return dataclasses.replace(job, requester=requester)


def prose_of_page(html: str) -> str:
    """Returns the text of a page that would be translated."""
    return " ".join(_lines_of_page(html))


def _lines_of_page(html: str) -> list[str]:
    paragraphs = documents.rewrite(html, "html", list, name=_PAGE).paragraphs  # `list` copies.
    return [line for paragraph in paragraphs for line in paragraph.lines]


def _joined(n_bests: list[list[Hypothesis]], line_ends: list[str]) -> Translation:
    """Joins the lines of a text. Its nth alternative has the nth hypothesis of each line."""
    versions = []
    for rank in range(max(map(len, n_bests))):
        lines = [n_best[min(rank, len(n_best) - 1)].text for n_best in n_bests]
        versions.append("".join(line + end for line, end in zip(lines, line_ends, strict=True)))
    best, *alternatives = dict.fromkeys(versions)
    return _translation(best, alternatives, [n_best[0] for n_best in n_bests])


def _translation(text: str, alternatives: list[str], lines: Sequence[Hypothesis]) -> Translation:
    confidence = min((line.confidence for line in lines), default=1.0)
    doubts = list(dict.fromkeys(doubt for line in lines for doubt in line.doubts))
    return Translation(text, alternatives, confidence, doubts)
