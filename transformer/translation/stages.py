"""A line's way through translating. Each stage is a function from lines to lines."""

from transformer.translation import alignment, doubts, mbr, searching, sentences, terms
from transformer.translation.glossary import holds
from transformer.translation.job import Job, Stage
from transformer.translation.results import Hypothesis, Line, Part, joined


def split_sentences(lines: list[Line], job: Job) -> list[Line]:
    def split(line: Line) -> Line:
        texts = (x for part in line.parts for x in sentences.split(part.text, language))
        return line._replace(parts=list(map(Part, texts)))

    language = job.config.source_language
    return list(map(split, lines)) if job.config.sentences else lines


def fit_to_model(lines: list[Line], job: Job) -> list[Line]:
    """Splits the parts that are too long, unless they are to be cut or refused."""

    def fit(line: Line) -> Line:
        found = [job.requester.fit(part.text, line.number) for part in line.parts]
        parts = [Part(text) for texts, _ in found for text in texts]
        return line._replace(parts=parts, long_line=next((x for _, x in found if x), None))

    return list(map(fit, lines))


def tokenise(lines: list[Line], job: Job) -> list[Line]:
    def request(line: Line, index: int, part: Part) -> Part:
        begun = "" if index else job.target_prefix
        return part._replace(request=job.requester.request(part.text, begun, line.number))

    return [x._replace(parts=[request(x, *part) for part in enumerate(x.parts)]) for x in lines]


def rank_candidates(lines: list[Line], job: Job) -> list[Line]:
    def rank(part: Part) -> Part:
        return part._replace(hypotheses=mbr.ranked(part.hypotheses)[: job.config.n_best])

    is_mbr = job.config.search == "mbr"
    return [x._replace(parts=list(map(rank, x.parts))) for x in lines] if is_mbr else lines


def join_parts(lines: list[Line], job: Job) -> list[Line]:
    blank = Hypothesis("", 0.0, [], False, True if job.config.search == "exhaustive" else None)

    def join(line: Line) -> Line:
        ranks = zip(*(part.hypotheses for part in line.parts), strict=False)
        line = line._replace(hypotheses=list(map(joined, ranks)) or [blank])
        return line.noting("long_line", lambda _: line.long_line)

    return list(map(join, lines))


def note_unknown(lines: list[Line], job: Job) -> list[Line]:
    def note(line: Line) -> Line:
        unknown = job.requester.unknown(job.requester.prefix + line.text, job.target_prefix)
        return line.noting("unknown", lambda _: unknown) if unknown and line.text else line

    return list(map(note, lines))


def note_unplaced(lines: list[Line], job: Job) -> list[Line]:
    def note(line: Line) -> Line:
        wanted = job.glossary.targets(line.text) if job.glossary else []
        return line.noting(
            "unplaced", lambda x: [t for t in wanted if not holds(x.text, t)] or None
        )

    return list(map(note, lines)) if job.glossary else lines


def warn(lines: list[Line], job: Job) -> list[Line]:
    if job.doubts:
        best = {line.number: line.hypotheses[0] for line in lines}
        doubts.warn_of_unknown({number: one.unknown for number, one in best.items()})
        terms.warn_of_unplaced({number: one.unplaced for number, one in best.items()}, job.speller)
        job.doubts.about([part for line in lines for part in line.parts], job.config)
    return lines


STAGES: list[Stage] = [
    # From a line to the parts that the model reads.
    split_sentences,
    fit_to_model,
    tokenise,
    # The hypotheses of each part.
    searching.search,
    rank_candidates,
    # The hypotheses of the line, and what there is to say about them.
    join_parts,
    alignment.align,
    note_unknown,
    note_unplaced,
    warn,
]
