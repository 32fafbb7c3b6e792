"""What a translation must carry over as it is: links, placeholders, tags, emoji and numbers."""

import re
import unicodedata
from typing import NamedTuple

import regex

UNSPACED = "".join(  # The scripts that put no spaces between words.
    rf"\p{{scx={script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
)
_IN_LINK = rf"[^\s<>\"“”„«»()\[\]{UNSPACED}，！？：；（）]"
_REST = rf"(?:{_IN_LINK}|(?<=[/=%_-][{UNSPACED}]*)[\w]|\({_IN_LINK}*\)|\[{_IN_LINK}*\])*"
_REST += r"(?<![.,;:!?'’*…])"  # That belongs to the sentence.
_BRACES = r"\{[^{}]{0,200}+\}"
for _ in range(3):  # As in {n, plural, one {a dog} other {{n} dogs}}.
    _BRACES = rf"\{{(?:[^{{}}]{{1,200}}+|{_BRACES}){{0,20}}+\}}"
_WORDS = (  # These stand for a word of the sentence.
    rf"(?<![a-zA-Z])(?:[a-zA-Z]{{2,12}}://|(?i:www\.|mailto:))(?=\S){_REST}",
    rf"(?V1)(?<![[\w.+%-]--[{UNSPACED}]])[[\w.+%-]--[{UNSPACED}]]++@[a-zA-Z\d-]+(?:\.[a-zA-Z\d-]+)+",
    # A bare domain, or the name of a file.
    r"(?<![\w.-])(?:[a-zA-Z\d_-]++\.){1,6}"
    r"(?:com|org|net|edu|gov|info|io|eu|de|uk|pdf|txt|html?|docx?|xlsx?|png|jpe?g|json|zip|py"
    r"|ya?ml|toml|csv|xml|md|js)"
    rf"(?![a-zA-Z\d])(?:[/?#]{_REST})?",
    r"(?<![\w/<])(?:~|\.\.?)?(?:/[a-zA-Z\d_.-]*[a-zA-Z\d_]){2,}/?|\b[A-Z]:\\[\w\\.-]*\w",
    r"(?<![\w/.-])(?:[a-zA-Z\d_-]++/){1,20}[a-zA-Z\d_-]++\.[a-z]{1,4}\b",
    # A command's flag, a name in a program, a hash, or a fraction.
    r"(?<![^\s(])--[a-z][\w-]*\w|(?<!\w)[a-zA-Z][a-zA-Z\d]*+(?:_[a-zA-Z\d]++)++(?![\w@])",
    r"\b(?=[a-f]*+\d++[a-f]++\d)[a-f\d]{7,}\b|(?<!\d)\d{0,9}[¼-¾⅐-⅞]|&amp;",
    r"(?<![\w&])[@#][a-zA-Z_][a-zA-Z\d_]+(?!\w)",
    rf"[$#%]?{_BRACES}|\d{{20,}}",
    r"(?<!\d)%(?:\d+\$|\(\w+\))?[-+#0]?\d*(?:\.\d+)?(?:hh?|ll?|z)?[a-zA-Z@]|(?<!\d)%\d\b|%%",
    r"(?<!\w)\$[A-Za-z_]\w*|\$[A-Za-z_]{2}\w*|\$\(\w+\)|\[[A-Z][A-Z\d_]+\]|<%.{1,200}?%>|(?<!`)`[^`]{1,200}`(?!`)",
)
_TAG = r"<(?P<closing>/)?(?P<name>[a-zA-Z][\w:.-]*+|\d++)(?:\s(?:\"[^\"]*\"|[^<>]){0,999}+)?/?>"
# An exponent, an index or a footnote's sign, as against small print.
_SCRIPT = r"<su[bp]\b[^<>]{0,200}>(?:<[^<>]{1,200}>|(?!\p{L}{4})[^<]){0,20}?</su[bp]>"
_POINTS = (  # These stand between words.
    # Tokenised corpora spell quotes as entities, and their models know them.
    r"[²³¹⁰-₎]+|&(?!apos;|quot;)(?:[a-zA-Z]{2,8}|#\d{2,7}|#x[\da-fA-F]{2,6});",
    r"[\d#*]\ufe0f?\u20e3|(?=[\p{Extended_Pictographic}\p{Regional_Indicator}])\X",
    r"<!--.{0,999}?-->|\\[nt](?![a-z]{2})|[\U000f0000-\U0010ffff]",
)
ITEM = regex.compile(
    "(?V1)(?P<word>{})|{}|(?P<tag>{})|{}".format(
        "|".join(_WORDS).replace("(?V1)", ""), _SCRIPT, _TAG, "|".join(_POINTS)
    )
)
# Most lines have nothing of which an item is made, and this tells so ten times as fast.
MAY_HAVE_ITEM = re.compile(r"[^a-zA-ZÀ-ɏЀ-ӿ ,'\"‘’“”„?!.-]|\.\w|--")

NUMBER = regex.compile(
    r"\d{1,3}(?:[ \xa0\u202f\u2009'’]\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,:/]\d+)*"
)
_GROUPED = regex.compile(r"(\d+|\d{1,3}(?:\D\d{2,3})*\D\d{3})(?:[.,](\d{1,2}|\d{4,}))?")
_TIME = regex.compile(
    r"(?i)\d\d?(?::\d\d(?![\d:])|(?:\.\d\d)?(?= ?(?:[ap]\.?m\b|uhr\b|o.clock|h\b)))"
)
_CLOCK = regex.compile(r"([01]?\d|2[0-4])(?:\D?([0-5]\d))?")
_MYRIADS = regex.compile(r"\d ?[千万萬亿億兆천만억조]|\d (?:lakh|crore|लाख|करोड़)")
_SMALL = 12  # Up to here, many languages write a number as a word.
_BOUND = regex.compile(  # None does in a price, a score, a name or a measurement.
    r"(?<=[\p{Sc}#A-Z]|\d[-–])|\d+(?:[-–]\d|[A-Z]\b| ?(?:[\p{Sc}%°]|(?:[kcm]?[mgl]|X\d+)\b))"
)

Place = tuple[int, int]  # Where something begins and ends in a text.


class Numbers(NamedTuple):
    lost: list[Place]  # Those of the source that the output lacks.
    stray: list[Place]  # Those of the output that the source lacks.


def compare_numbers(source: str, output: str) -> Numbers:
    """Separators may differ. A small number or a time may be written in another way."""
    rest, lost = with_ascii_digits(output), []
    counts_in_myriads = bool(_MYRIADS.search(source)) != bool(_MYRIADS.search(output))
    for number in sorted(NUMBER.finditer(with_ascii_digits(source)), key=lambda x: -len(x[0])):
        if found := re.search(_spellings(number[0]), rest):
            rest = rest[: found.start()] + "_" * len(found[0]) + rest[found.end() :]
        else:
            lost.append(number)
    stray = [found.span() for found in NUMBER.finditer(rest)]
    for number in list(lost):  # It may have become one of the stray numbers.
        for place in stray:
            if counts_in_myriads or _is_same_time(number, rest[slice(*place)]):
                lost.remove(number)
                stray.remove(place)
                break
    lost = [x for x in lost if stray or not _may_be_a_word(x)]
    return Numbers(sorted(number.span() for number in lost), stray)


def _is_same_time(number: regex.Match[str], other: str) -> bool:
    """A clock may count 12 hours, begin at six as in Swahili, or say "half to" the next hour."""
    clocks = [_CLOCK.fullmatch(x) for x in (number[0], other)]
    if not (_TIME.match(number.string, number.start()) and clocks[0] and clocks[1]):
        return False
    return (int(clocks[1][1]) - int(clocks[0][1])) % 6 <= bool(int(clocks[0][2] or 0))


def _may_be_a_word(number: regex.Match[str]) -> bool:
    is_bound = _BOUND.match(number.string, number.start())
    return (is_small(number[0]) and not is_bound) or number[0].endswith(":00")


def is_small(number: str) -> bool:
    return len(number) <= 2 and int(number) <= _SMALL


def _spellings(number: str) -> str:
    """A pattern that takes 1.250,5 and 1 250,5 for 1,250.5, but not 12505."""
    if len(number) < 100 and (parts := _GROUPED.fullmatch(number)):
        digits = regex.sub(r"\D", "", parts[1])
        mark = r"[.,'’ \xa0\u202f\u2009٫٬]?"
        body = mark.join(regex.split(r"(?<=\d)(?=(?:\d{3})+$)|(?<=\d)(?=(?:\d\d)+\d{3}$)", digits))
        body += f"[.,٫]{parts[2]}" if parts[2] else ""
    else:
        body = r"[^\w]{1,2}".join(regex.split(r"\D", number))
    return rf"(?<!\d)(?<!\d[.,]){body}(?![.,]?\d)"


def with_ascii_digits(text: str) -> str:
    return regex.sub(r"[^\D0-9]", lambda digit: str(unicodedata.decimal(digit[0], 0)), text)


def mask(index: int) -> str:
    """What a model reads in the place of an item. It looks like a name, so models copy it."""
    return f"X{index + 1}"
