"""The quickstart's corpus: English to German from a small grammar.

Word-for-word translation fails on it. Articles and adjectives agree in gender, number and case;
verbs and prepositions choose the case; numerals swap their digits; a fronted adverb inverts
subject and verb; and subordinate clauses put the verb last.
"""

import random
from typing import NamedTuple

from transformer.data.parallel import Corpus, Parallel

NOMINATIVE, ACCUSATIVE, DATIVE = range(3)


class Phrase(NamedTuple):
    english: str
    german: str


def _table(text: str) -> list[list[str]]:
    return [entry.split() for entry in text.split(",")]


# English singular and plural, gender, German singular and plural.
_BEINGS = _table(
    "man men m Mann Männer, woman women f Frau Frauen, child children n Kind Kinder,"
    "dog dogs m Hund Hunde, cat cats f Katze Katzen, horse horses n Pferd Pferde,"
    "teacher teachers m Lehrer Lehrer, mouse mice f Maus Mäuse, girl girls n Mädchen Mädchen,"
    "bird birds m Vogel Vögel, cow cows f Kuh Kühe, sheep sheep n Schaf Schafe"
)
_THINGS = _table(
    "apple apples m Apfel Äpfel, flower flowers f Blume Blumen, book books n Buch Bücher,"
    "ball balls m Ball Bälle, lamp lamps f Lampe Lampen, picture pictures n Bild Bilder"
)
_PLACES = _table(
    "tree trees m Baum Bäume, school schools f Schule Schulen, house houses n Haus Häuser,"
    "garden gardens m Garten Gärten, bridge bridges f Brücke Brücken"
)
_ADJECTIVES = _table(
    "small klein, big groß, old alt, young jung, red rot, green grün, black schwarz,"
    "white weiß, beautiful schön"
)
# English singular and plural, German singular and plural.
_INTRANSITIVE = _table(
    "sleeps sleep schläft schlafen, sings sing singt singen, waits wait wartet warten,"
    "plays play spielt spielen, runs run läuft laufen"
)
_WITH_ACCUSATIVE = _table(
    "sees see sieht sehen, finds find findet finden, loves love liebt lieben,"
    "buys buy kauft kaufen, carries carry trägt tragen, paints paint malt malen"
)
_WITH_DATIVE = _table(
    "helps help hilft helfen, follows follow folgt folgen, thanks thank dankt danken"
)
_PREPOSITIONS = _table("behind hinter, beside neben, under unter")  # Of place: all dative.
_ADVERBS = _table("today heute, sometimes manchmal, now jetzt")
_CONJUNCTIONS = _table("because weil, although obwohl, while während, if wenn")
_OPENINGS = [Phrase("I know that", "ich weiß, dass"), Phrase("we hope that", "wir hoffen, dass")]
_UNITS = _table(
    "two zwei, three drei, four vier, five fünf, six sechs, seven sieben, eight acht, nine neun"
)
_TENS = _table("twenty zwanzig, thirty dreißig, forty vierzig")

# By gender, or "p" for the plural: nominative, accusative, dative.
_DEFINITE = {"m": "der den dem", "f": "die die der", "n": "das das dem", "p": "die die den"}
_INDEFINITE = {"m": "ein einen einem", "f": "eine eine einer", "n": "ein ein einem"}
_WEAK_ENDINGS = {"m": "e en en", "f": "e e en", "n": "e e en", "p": "en en en"}
_OTHER_ENDINGS = {"m": "er en en", "f": "e e en", "n": "es es en", "p": "e e en"}


def generate(train: int = 20_000, valid: int = 200, test: int = 500, seed: int = 0) -> Corpus:
    """Three splits that have no sentence in common."""
    rng = random.Random(seed)
    sentences: dict[str, str] = {}
    while len(sentences) < train + valid + test:
        english, german = _sentence(rng)
        sentences[english] = german
    pairs = Parallel(list(sentences), list(sentences.values()))
    order = rng.sample(range(len(pairs)), len(pairs))
    return Corpus(
        pairs.select(order[:train]),
        pairs.select(order[train : train + valid]),
        pairs.select(order[train + valid :]),
    )


def _sentence(rng: random.Random) -> Phrase:
    subject, verb, rest = _clause(rng)
    english, german = _join(subject, verb, *rest)
    form = rng.randrange(4)
    if form == 1:  # The verb stays second.
        adverb = Phrase(*rng.choice(_ADVERBS))
        english, german = f"{adverb.english} {english}", _join(adverb, verb, subject, *rest).german
    elif form == 2:
        english, german = _join(rng.choice(_OPENINGS), _verb_last(subject, verb, rest))
    elif form == 3:
        clause = _join(Phrase(*rng.choice(_CONJUNCTIONS)), _verb_last(*_clause(rng)))
        english, german = f"{english} {clause.english}", f"{german}, {clause.german}"
    return Phrase(*(f"{text[0].upper()}{text[1:]}." for text in (english, german)))


def _verb_last(subject: Phrase, verb: Phrase, rest: list[Phrase]) -> Phrase:
    return Phrase(_join(subject, verb, *rest).english, _join(subject, *rest, verb).german)


def _clause(rng: random.Random) -> tuple[Phrase, Phrase, list[Phrase]]:
    """A subject, the verb that agrees with it, and what follows the verb in English."""
    plural = rng.random() < 0.35
    subject = _noun_phrase(rng, _BEINGS, NOMINATIVE, plural)
    verbs = rng.choice([_INTRANSITIVE, _WITH_ACCUSATIVE, _WITH_ACCUSATIVE, _WITH_DATIVE])
    rest = []
    if verbs is _WITH_ACCUSATIVE:
        rest.append(_noun_phrase(rng, _BEINGS + _THINGS, ACCUSATIVE, rng.random() < 0.35))
    elif verbs is _WITH_DATIVE:
        rest.append(_noun_phrase(rng, _BEINGS, DATIVE, rng.random() < 0.35))
    if rng.random() < 0.25:
        place = _noun_phrase(rng, _PLACES, DATIVE, rng.random() < 0.2)
        rest.append(_join(Phrase(*rng.choice(_PREPOSITIONS)), place))
    verb = rng.choice(verbs)
    return subject, Phrase(verb[plural], verb[2 + plural]), rest


def _noun_phrase(rng: random.Random, nouns: list[list[str]], case: int, plural: bool) -> Phrase:
    one, many, gender, eins, viele = rng.choice(nouns)
    words = [Phrase(one, eins)]
    if plural:
        gender = "p"
        words = [Phrase(many, viele + "n" * (case == DATIVE and not viele.endswith("n")))]

    definite = rng.random() < 0.5
    if rng.random() < 0.45:
        english, stem = rng.choice(_ADJECTIVES)
        ending = (_WEAK_ENDINGS if definite else _OTHER_ENDINGS)[gender].split()[case]
        words.insert(0, Phrase(english, stem + ending))

    if definite:
        return _join(Phrase("the", _DEFINITE[gender].split()[case]), *words)
    if plural:
        return _join(_numeral(rng), *words)
    article = "an" if words[0].english[0] in "aeiou" else "a"
    return _join(Phrase(article, _INDEFINITE[gender].split()[case]), *words)


def _numeral(rng: random.Random) -> Phrase:
    unit, ten = Phrase(*rng.choice(_UNITS)), Phrase(*rng.choice(_TENS))
    both = Phrase(f"{ten.english}-{unit.english}", f"{unit.german}und{ten.german}")
    return rng.choice([unit, unit, ten, both, both])


def _join(*phrases: Phrase) -> Phrase:
    return Phrase(*(" ".join(side) for side in zip(*phrases, strict=True)))
