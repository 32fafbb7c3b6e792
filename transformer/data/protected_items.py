"""Patterns for the items that a translation must copy: URLs, format fields, tags and emoji.

`ITEM` matches any of them, and `find` applies it quickly. Its group `word` is set for an item that
takes the place of a word, and its groups `tag`, `name` and `closing` describe an HTML or XML tag.
"""

import re
from collections.abc import Callable, Iterator

import regex

UNSPACED = "".join(  # The scripts that put no spaces between words.
    rf"\p{{scx={script}}}"
    for script in ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
)
# One character as a reader sees it. Flags come first, since `\X` counts back through a row of them.
GRAPHEME = r"(?:\p{Regional_Indicator}{1,2}|\X)"
# A word character of a script with spaces. A domain or a file name cannot directly follow it.
_SPACED_LETTER = rf"[\w--[{UNSPACED}\p{{Hangul}}]]"
_URL_CHARACTER = rf"[^\s<>\"“”„«»()\[\]{UNSPACED}，！？：；（）]"
# What follows the scheme or the domain of a URL, with balanced brackets.
_URL_TAIL = (
    rf"(?:{_URL_CHARACTER}|(?<=[/=%_-])[{UNSPACED}]++|\({_URL_CHARACTER}*\)|\[{_URL_CHARACTER}*\])*"
)
_URL_TAIL += r"(?<![.,;:!?'’*…])"  # Final punctuation belongs to the sentence.
BRACES = r"\{[^{}]{0,200}+\}"
for _ in range(3):  # Braces nest, as in {n, plural, one {a dog} other {{n} dogs}}.
    BRACES = rf"\{{(?:[^{{}}]{{1,200}}+|{BRACES}){{0,20}}+\}}"
ROLE = r"(?<![\w:]):(?:[a-zA-Z][\w+.-]{0,30}+:){1,3}"  # Of reStructuredText, such as :py:func:
# Backticks that open a quotation, as in "copy `a' to `b'", do not close any code.
_NO_QUOTE = r"(?!(?<=[\s(\[])`++[^\s`][^`']{0,999}+'(?<=\S'))"


def printf(flags: str, conversion: str) -> str:
    """Returns a pattern for printf's directives, with the forms of Python, Ruby and Go."""
    argument = r"\d+\$|\([^()%]{0,99}\)|<(?!PRI)\w+>"
    size = r"(?:\d+|(?:\[\d+\])?\*(?:\d+\$)?)"
    return (
        rf"%(?:{argument})?[{flags}]{{0,9}}{size}?(?:\.{size}?)?(?:\[\d+\]|<(?!PRI)\w+>(?=[a-z]))?"
        rf"(?:(?:hh|ll|[hlLqjz]|t(?=[diuxX]))?{conversion}|<PRI\w+>)"
    )


_WORD_ITEMS = (  # These items take the place of a word in the sentence.
    # Code or a role between backticks, as in Markdown, MyST and reStructuredText, or in HTML.
    # The backtick of "don`t" is an apostrophe.
    rf"(?<![a-zA-Z`])(?:(?P<ticks>`{{2,3}})(?:[^`]|`(?!`)){{1,999}}+{_NO_QUOTE}(?P=ticks)`?"
    rf"|(?:{ROLE}|\{{[a-z:-]{{2,30}}\}})?`[^`]{{1,300}}+{_NO_QUOTE}`(?!`)(?:__?(?!\w))?)"
    r"(?:\\ ?[a-z]+)?",
    r"<(?P<code>code|tt|kbd)>[^<>]{1,200}+</(?P=code)>",
    # A substitution, a footnote, a reference or an escaped sign, in the same languages.
    r"(?<![\w|])\|[a-zA-Z][\w-]{0,40}+\|_{0,2}(?![\w|])|\[(?:[\w#*-]{1,40}+\]_(?!\w)|\^\w{1,40}+\])",
    r"(?<![\w.-])[a-zA-Z](?:[.-]?[a-zA-Z\d]){1,40}+__?(?![\w@])|\\[*`_|]\w*+",
    # A URL, or an e-mail address.
    r"<(?:[a-z]{2,12}://|[\w.+-]{1,64}+@)[^\s<>]{1,999}+>",
    rf"(?<![a-zA-Z])(?:[a-zA-Z]{{2,12}}://|(?i:www\.|mailto:))(?=\S){_URL_TAIL}",
    rf"(?V1)(?<![[\w.+%-]--[{UNSPACED}]])[[\w.+%-]--[{UNSPACED}]]++@[a-zA-Z\d-]+(?:\.[a-zA-Z\d-]+)+",
    # A bare domain, or the name of a file.
    rf"(?<!{_SPACED_LETTER}|[.-])(?:[a-zA-Z\d_-]++\.){{1,6}}"
    r"(?:com|org|net|edu|gov|info|app|dev|biz|xyz|io|eu|de|uk|pdf|txt|html?|docx?|xlsx?|png"
    r"|jpe?g|json|zip|py|ya?ml|toml|csv|xml|md|js"
    r"|(?<=[a-z]{3}\.|\.(?:co|ac|or|go)\.)[a-z]{2}(?!\w))"  # Any country's, but not in "p.ej."
    rf"(?![a-zA-Z\d])(?:[/?#]{_URL_TAIL})?",
    # An absolute or a relative path.
    r"(?<![\w/<])(?:~|\.\.?)?(?:/[a-zA-Z\d_.-]*[a-zA-Z\d_]){2,}/?|\b[A-Z]:\\[\w\\.-]*\w",
    r"(?<![\w/.-])(?:[a-zA-Z\d_-]++/){1,20}[a-zA-Z\d_-]++\.[a-z]{1,4}\b",
    # A command's flag, a name in a program, a hash, or a fraction.
    r"(?<![^\s(])--[a-z][\w-]*\w|(?<!\w)[a-zA-Z][a-zA-Z\d]*+(?:_[a-zA-Z\d]++)++(?![\w@])",
    r"\b(?=[a-f]*+\d++[a-f]++\d)[a-f\d]{7,}\b|(?<!\d)\d{0,9}[¼-¾⅐-⅞]|&amp;",
    # A name such as __init__, or a pattern of files such as *.txt.
    r"(?<!\w)__[a-zA-Z]\w*+(?<=__)|(?<![\w*])\*\.(?:\w++|\*)",
    # A mention or a hashtag.
    r"(?<![\w&])[@#][a-zA-Z_][a-zA-Z\d_]+(?!\w)",
    # A format field in braces, or a very long number.
    rf"[$#%]?{BRACES}|\d{{20,}}",
    # The format fields of Qt, Laravel, Symfony, Xcode and Java, and those of printf.
    r"(?<!\d)%L(?:\d\d?|n)\b|(?<![^\s(\"'“„«])::?[a-z_][a-zA-Z\d_]++:{0,2}",
    r"(?<!\d)%(?:[a-zA-Z_]\w{2,40}+%(?![a-zA-Z(])|(?:\d\$)?#@\w{1,40}+@)",
    r"(?<!\d)%(?:\d\$)?(?:,\d*(?:\.\d)?[df]|t[A-Z])\b",
    r"(?<!\d)(?!%\.[a-zA-Z]{2})" + printf(flags="-+#0", conversion="[a-zA-Z@]"),
    r"(?<!\d)%\d\b(?![.,]\d)|%%",
    # A variable of a shell or a template.
    r"(?<!\w)\$[A-Za-z_]\w*|\$[A-Za-z_]{2}\w*|\$\(\w+\)|\[[A-Z][A-Z\d_]+\]|<%.{1,200}?%>",
)
_TAG = r"<(?P<closing>/)?(?P<name>[a-zA-Z][\w:.-]*+|\d++)(?:\s(?:\"[^\"]*\"|[^<>]){0,999}+)?/?>"
# An exponent, an index or a footnote mark. Whole words in <sup> or <sub> are text to translate.
_SUP_OR_SUB = r"<su[bp]\b[^<>]{0,200}>(?:<[^<>]{1,200}>|(?!\p{L}{4})[^<]){0,20}?</su[bp]>"
_BETWEEN_WORDS = (  # These items stand between words.
    # Superscripts, subscripts and HTML entities. The entities for quotes are left out, because
    # tokenised corpora use them, and so their models know them.
    r"[²³¹⁰-₎]+|&(?!apos;|quot;)(?:[a-zA-Z]{2,8}|#\d{2,7}|#x[\da-fA-F]{2,6});",
    # An emoji.
    r"[\d#*]\ufe0f?\u20e3|(?=[\p{Extended_Pictographic}\p{Regional_Indicator}])" + GRAPHEME,
    # An HTML comment, an escaped line break or tab, or a character for private use.
    r"<!--.{0,999}?-->|\\[nt](?![a-z]{2})|[\U000f0000-\U0010ffff]",
)
PATTERN = "(?P<word>{})|{}|(?P<tag>{})|{}".format(
    "|".join(_WORD_ITEMS).replace("(?V1)", ""), _SUP_OR_SUB, _TAG, "|".join(_BETWEEN_WORDS)
)
ITEM = regex.compile("(?V1)" + PATTERN)
# Each item has one of these signs or sequences before its first space. They are quick to find.
MAY_HAVE_ITEM = re.compile(
    r"[^a-zA-Z ](?:"
    r"(?<=[@#_{%$`<&|*\\©®²³¹¼-¾‼⁉⁰-₎\u20e3\u2100-\u2bff〰〽㊗㊙\U00010000-\U0010ffff])"
    r"|(?<=\.)[a-z]|(?<=[wW]\.)[^ ]|(?<=:)[^ ]|(?<=/)[^ /]+/|(?<=-)-[a-z]|(?<=\[)[A-Z^]"
    r"|(?<=\])[(\[]|(?<=\d)(?:[a-f]+\d|\d{19}))"
)

Place = tuple[int, int]  # The start and end of a span of characters.


def find(line: str) -> Iterator[regex.Match[str]]:
    """Yields the same as `ITEM.finditer`, but skips the words in which no item can begin."""
    position = 0
    while sign := MAY_HAVE_ITEM.search(line, position):
        word_start = max(line.rfind(" ", position, sign.start()) + 1, position)
        item = ITEM.search(line, word_start)
        if not item:
            return
        yield item
        position = item.end()


def replaced(line: str, replacement: Callable[[regex.Match[str]], str]) -> str:
    """Returns a line with `replacement(item)` in the place of each of its items."""
    pieces, end = [], 0
    for item in find(line):
        pieces += [line[end : item.start()], replacement(item)]
        end = item.end()
    return "".join(pieces) + line[end:]


def mask(index: int) -> str:
    """Returns the placeholder for item `index`. It looks like a name, so models copy it."""
    return f"X{index + 1}"
