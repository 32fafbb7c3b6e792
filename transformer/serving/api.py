"""LibreTranslate's API, without HTTP: from the fields of a request to those of its response."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from transformer.data import language_codes
from transformer.data.reading import text
from transformer.errors import InputError
from transformer.serving import languages as served_languages
from transformer.serving.detection import Detection, Detector
from transformer.serving.routes import Route, Translation, prose_of_page
from transformer.translation.doubts import NOT_TRANSLATED

MAX_TEXTS = 1000
FULL_TEXTS = 20  # A request has room for this many texts of the greatest length, as Weblate sends.
_MOST_CANDIDATES = 3
# Weblate accepts a service only if it translates this text from English to German.
_PROBE, _PROBE_IN_GERMAN = "test", "Test"


class Query(NamedTuple):
    """A valid request for translations."""

    texts: list[str]
    is_list: bool  # Whether `q` was a list, so that each field of the response is one too.
    source: str  # It is "auto" if the source is to be detected.
    target: str
    routes: list[Route]  # Those that may be needed, the closest to the request's codes first.
    is_html: bool
    alternatives: int


def languages(routes: Sequence[Route]) -> list[dict[str, Any]]:
    """Returns the response of /languages. Clients expect it to list mere targets too."""
    names: dict[str, str] = {}
    targets = collections.defaultdict(set)
    for route in routes:
        sources, route_targets = map(served_languages.listed, (route.source, route.target))
        names |= sources | route_targets
        for source in sources:
            targets[source].update(route_targets.keys() - {source})
    return [
        {"code": code, "name": name, "targets": sorted(targets[code])}
        for code, name in names.items()
    ]


def texts(fields: Mapping[str, Any], max_characters: int) -> list[str]:
    """Returns the texts of a request's `q`, unless they exceed a limit."""
    given = _required(fields, "q")
    given = given if isinstance(given, list) else [given]
    _check_texts(given)
    lengths = list(map(len, given))
    for size, limit in (
        (len(given), MAX_TEXTS),
        (max(lengths), max_characters),
        (sum(lengths), FULL_TEXTS * max_characters),
    ):
        if size > limit:
            raise InputError(f"Invalid request: request ({size}) exceeds text limit ({limit})")
    return given


def detect(texts: Sequence[str], routes: Sequence[Route], detector: Detector) -> list[Any]:
    """Returns the response of /detect: the likeliest languages of all texts together."""
    best, *others = detector.ranked(" ".join(texts), [route.source.code for route in routes])
    likely = [each for each in others[: _MOST_CANDIDATES - 1] if each.confidence >= 1]
    return [each._asdict() for each in (best, *likely)]


def query(fields: Mapping[str, Any], routes: Sequence[Route], max_characters: int) -> Query:
    """Parses a request's fields, and raises InputError for what is wrong before translating."""
    given = texts(fields, max_characters)
    source, target = _required(fields, "source"), _required(fields, "target")
    format = fields.get("format") or "text"
    _check_texts([source, target, format])
    if format not in ("text", "html"):
        raise InputError(f"{format[:40]} format is not supported")
    try:
        alternatives = max(int(fields.get("alternatives") or 0), 0)
    except (ValueError, TypeError, OverflowError):
        raise InputError("Invalid request: alternatives parameter is not a number") from None
    sides = [side for route in routes for side in (route.source, route.target)]
    source, target = (served_languages.code_for(name[:40], sides) for name in (source, target))
    matching = _matching_routes(routes, source, target)
    is_list = isinstance(fields["q"], list)
    parsed = Query(given, is_list, source, target, matching, format == "html", alternatives)
    if not (matching or _is_probe(parsed)):
        for code in (source, target):
            if code != "auto" and not language_codes.closest(code, (side.code for side in sides)):
                raise InputError(f"{code} is not supported")
        if source == "auto" or not language_codes.matches(source, target):
            raise _unavailable(source, target)
    return parsed


def answer(query: Query, detector: Detector) -> dict[str, Any]:
    """Returns the response of /translate."""
    detections = _detections(query, detector) if query.source == "auto" else None
    sources = [each.language for each in detections or ()] or [query.source] * len(query.texts)
    translations = _translations(query, sources)
    columns: dict[str, list[Any]] = {"translatedText": [each.text for each in translations]}
    if detections:
        columns["detectedLanguage"] = [each._asdict() for each in detections]
    if query.alternatives:
        columns["alternatives"] = [each.alternatives for each in translations]
    columns["confidence"] = [each.confidence for each in translations]
    columns["doubts"] = [each.doubts for each in translations]
    return {name: values if query.is_list else values[0] for name, values in columns.items()}


def _detections(query: Query, detector: Detector) -> list[Detection]:
    """Returns the language of each text, and refuses a request that is all in unserved ones."""
    prose = list(map(prose_of_page, query.texts)) if query.is_html else query.texts
    expected = [route.source.code for route in query.routes]
    if len(prose) > 1:  # A short text, such as an option of a poll, is likely in that of the rest.
        expected.append(detector.ranked(" ".join(prose), expected)[0].language)
    detections = [detector.ranked(each, expected)[0] for each in prose]
    found = [each.language for each in detections if each.confidence]
    usable = [query.target, *(route.source.code for route in query.routes)]
    if found and not any(language_codes.closest(language, usable) for language in found):
        raise _unavailable(f"{found[0]}, the detected language", query.target)
    return detections


def _translations(query: Query, sources: Sequence[str]) -> list[Translation]:
    """Translates each text from its source language. One that no model reads is left as it is."""
    translations: dict[int, Translation] = {}
    for source in dict.fromkeys(sources):
        own = {index: text for index, text in enumerate(query.texts) if sources[index] == source}
        given = list(own.values())
        if matching := _matching_routes(query.routes, source, query.target):
            route = matching[0].refreshed()
            done = route.pages(given) if query.is_html else route.texts(given, query.alternatives)
        elif _is_probe(query):
            done = [Translation(_PROBE_IN_GERMAN, [], 1.0, [])]
        elif language_codes.matches(source, query.target):
            done = [Translation(each, [], 1.0, []) for each in given]
        else:
            done = [Translation(each, [], 0.0, [NOT_TRANSLATED]) for each in given]
        translations.update(zip(own, done, strict=True))
    return [translations[index] for index in range(len(sources))]


def _matching_routes(routes: Sequence[Route], source: str, target: str) -> list[Route]:
    """Returns the routes from `source`, which may be "auto", to `target`, the closest first."""
    ranked = []
    for route in routes:
        to_target = language_codes.distance(target, route.target.code)
        to_source = 0 if source == "auto" else language_codes.distance(source, route.source.code)
        if to_target is not None and to_source is not None:
            ranked.append(((to_target, to_source), route))
    return [route for _, route in sorted(ranked, key=lambda pair: pair[0])]


def _is_probe(query: Query) -> bool:
    is_to_german = language_codes.matches(query.target, "de")
    return query.texts == [_PROBE] and language_codes.matches(query.source, "en") and is_to_german


def _required(fields: Mapping[str, Any], name: str) -> Any:
    if not fields.get(name):
        raise InputError(f"Invalid request: missing {name} parameter")
    return fields[name]


def _check_texts(values: Sequence[object]) -> None:
    if not all(isinstance(value, str) and text.is_text(value) for value in values):
        raise InputError("Invalid request: q, source, target and format must be text")


def _unavailable(source: str, target: str) -> InputError:
    return InputError(f"{target} is not available as a target language from {source}")
