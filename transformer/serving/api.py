"""LibreTranslate's API: from the fields of a request to those of its answer. It knows no HTTP."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from transformer.data.reading import text
from transformer.errors import InputError
from transformer.serving.routes import Route, Translation

MOST_TEXTS = 1000


class Query(NamedTuple):
    texts: list[str]
    is_list: bool
    routes: list[Route]  # Several, if the source is to be detected.
    detects: bool
    is_html: bool
    alternatives: int


def languages(routes: Sequence[Route]) -> list[dict[str, Any]]:
    """Clients expect a language that is only written to be listed too."""
    names = {one.code: one.name for route in routes for one in (route.source, route.target)}
    return [
        {
            "code": code,
            "name": name,
            "targets": sorted(x.target.code for x in routes if x.source.code == code),
        }
        for code, name in names.items()
    ]


def query(fields: Mapping[str, Any], routes: Sequence[Route], most_characters: int) -> Query:
    """Raises InputError for whatever can be refused without translating."""
    for name in (name for name in ("q", "source", "target") if not fields.get(name)):
        raise InputError(f"Invalid request: missing {name} parameter")
    texts = q if isinstance(q := fields["q"], list) else [q]
    source, target, form = fields["source"], fields["target"], fields.get("format") or "text"
    if not all(isinstance(x, str) and text.is_text(x) for x in (*texts, source, target, form)):
        raise InputError("Invalid request: q, source, target and format must be text")
    for size, most in ((len(texts), MOST_TEXTS), (sum(map(len, texts)), most_characters)):
        if size > most:
            raise InputError(f"Invalid request: request ({size}) exceeds text limit ({most})")
    if form not in ("text", "html"):
        raise InputError(f"{form[:40]} format is not supported")
    try:
        alternatives = max(int(fields.get("alternatives") or 0), 0)
    except (ValueError, TypeError, OverflowError):
        raise InputError("Invalid request: alternatives parameter is not a number") from None
    chosen, detects = _chosen(routes, source.lower(), target.lower()), source.lower() == "auto"
    return Query(texts, isinstance(q, list), chosen, detects, form == "html", alternatives)


def answer(query: Query) -> dict[str, Any]:
    """The source is detected by translating from each that is possible: the surest model wins."""

    def translated(route: Route) -> list[Translation]:
        if query.is_html:
            return route.pages(query.texts)
        return route.texts(query.texts, query.alternatives)

    def sureness(found: Sequence[Translation]) -> float:
        return statistics.fmean(one.confidence for one in found)

    route, found = max(((x, translated(x)) for x in query.routes), key=lambda x: sureness(x[1]))
    columns: dict[str, list[Any]] = {"translatedText": [one.text for one in found]}
    if query.detects:
        detected = {"confidence": round(100 * sureness(found), 1), "language": route.source.code}
        columns["detectedLanguage"] = [detected] * len(found)
    if query.alternatives:
        columns["alternatives"] = [one.alternatives for one in found]
    columns |= {"confidence": [x.confidence for x in found], "doubts": [x.doubts for x in found]}
    return {name: values if query.is_list else values[0] for name, values in columns.items()}


def _chosen(routes: Sequence[Route], source: str, target: str) -> list[Route]:
    known = {x for route in routes for x in route.source.spellings | route.target.spellings}
    for code in [source] * (source != "auto") + [target]:
        if code not in known:
            raise InputError(f"{code[:40]} is not supported")
    into = [route for route in routes if target in route.target.spellings]
    if chosen := [route for route in into if source == "auto" or source in route.source.spellings]:
        return chosen
    raise InputError(f"{target} is not available as a target language from {source}")
