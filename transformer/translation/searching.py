"""The stage that hands the parts of all lines to the model together, and spells what it finds."""

import logging
from collections.abc import Sequence

from transformer.config import DecodeConfig
from transformer.errors import InputError
from transformer.inference import generation
from transformer.inference.pool import Request
from transformer.search.constrained import Term
from transformer.translation import results, terms
from transformer.translation.glossary import holds
from transformer.translation.job import Job
from transformer.translation.results import Hypothesis, Line, Part

log = logging.getLogger(__name__)


def search(lines: list[Line], job: Job) -> list[Line]:
    """Parts with no terms, and those whose terms are out of reach, get the plain search."""
    parts = [part for line in lines for part in line.parts]
    job.on_progress(len(lines) - len(parts))
    found = _with_terms(parts, job)
    rest = [i for i in range(len(parts)) if i not in found]
    for i, own in zip(rest, _generate([parts[i].request for i in rest], job), strict=True):
        _check_found(parts[i].request.line, own, job.config)
        found[i] = own
    done = (part._replace(hypotheses=found[i]) for i, part in enumerate(parts))
    return [line._replace(parts=[next(done) for _ in line.parts]) for line in lines]


def _with_terms(parts: Sequence[Part], job: Job) -> dict[int, list[Hypothesis]]:
    bound: dict[int, tuple[Request, list[Term]]] = {}
    for i, (text, request, _) in enumerate(parts):
        begun = job.target_prefix if request.prompt[1:] else ""
        targets = job.glossary.targets(text) if job.glossary else []
        if wanted := [job.speller.spell(term) for term in targets if not holds(begun, term)]:
            room = job.config.max_length or request.limit + sum(len(x[0]) for x in wanted if x)
            room = min(room, job.requester.model.max_length - len(request.prompt) + 1)
            if placeable := terms.placeable(wanted, room, job.config):
                bound[i] = request._replace(limit=room), placeable
    if not bound:
        return {}
    requests, own_terms = zip(*bound.values(), strict=True)
    letters = job.speller.letters(min(member.config.vocab_size for member in job.members))
    outputs = _generate(requests, job, generation.Constraints(own_terms, letters))
    return {i: own for i, own in zip(bound, outputs, strict=True) if own}


def _generate(
    requests: Sequence[Request], job: Job, constraints: generation.Constraints | None = None
) -> list[list[Hypothesis]]:
    tokenizer = job.requester.tokenizer
    outputs = generation.generate(
        *(job.members, job.config, tokenizer.special.end, requests),
        on_done=job.on_progress,
        shortlist=job.shortlist,
        constraints=constraints,
        preparer=job.preparer,
    )
    return [
        [results.hypothesis(tokenizer, job.config, request, x, job.target_prefix) for x in own]
        for request, own in zip(requests, outputs, strict=True)
    ]


def _check_found(line: int, found: list[Hypothesis], config: DecodeConfig) -> None:
    if not found:
        raise InputError(
            f"Line {line}: the search options rule out every output, "
            "or the model's weights are not finite."
            + f" The rule {config.rule} may also have made NaN of -inf."
            * bool(config.rule)
        )
    if found[0].exact is False:
        log.warning(
            "Line %d: exhaustive search gave up at its search_budget of %d prefixes, so a "
            "better output may exist. A lower max_length or length_penalty shortens it.",
            *(line, config.search_budget),
        )
