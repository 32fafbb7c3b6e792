"""gettext's PO files and templates. Only empty translations, their flags and the header change.

polib is not used, since it wraps every entry anew as it writes, and spoils escapes such as \\033.
"""

import gettext
import re
from collections.abc import Callable, Iterable, Iterator

from transformer.documents import inline
from transformer.documents.inline import Malformed, Piece, Say

_STRING = r'"((?:[^"\\\n]|\\.)*+)"'
_STRINGS = r'(?:\s*+"(?:[^"\\\n]|\\.)*+")++'
_COMMENTS = re.compile(r"(?a)(?:\s*+#.*)*+\s*+")
_ENTRY = re.compile(
    rf"(?a)(?:msgctxt(?P<context>{_STRINGS})\s*)?msgid(?P<one>{_STRINGS})\s*"
    rf"(?:msgid_plural(?P<many>{_STRINGS})\s*)?"
    rf"(?P<forms>(?(many)(?:\s*msgstr\[\d+\]{_STRINGS})+|msgstr{_STRINGS}))"
)
_PRINTF = (
    r"%(?:\d+\$|\([^()]*\))?[-+#0'{}]*+(?:\d+|\*(?:\d+\$)?)?(?:\.(?:\d*+\*?(?:\d+\$)?))?"
    r"(?:(?:hh|ll|[hlLqjzt])?[a-zA-Z@]|<PRI\w+>)"
)
_PLACEHOLDER = r"[$%]?\{[^{}]*+(?:\{[^{}]*+\}[^{}]*+)*+\}|\$\w+|%L?\d+|&#?\w+;"
# A sentence ends at a tab, a column of spaces, or a newline that does not merely wrap it.
_WALL = r"(?:\\t|  +|\\r|(?<![\w,])\\n|\\n(?![a-z]))(?:\\[nrt]| )*"
# For each format that is understood, how it spells the characters that would begin a directive.
_SPELLINGS = {
    **dict.fromkeys(("c", "objc", "python", "php", "perl", "awk", "javascript"), {"%": "%%"}),
    **dict.fromkeys(("python-brace", "csharp"), {"{": "{{", "}": "}}"}),
    "java": {"'": "''", "{": "'{'", "}": "'}'"},
    "sh": {"$": "＄"},
    "perl-brace": {"{": "｛"},
    "qt": {"%": "％"},
    "kde": {"%": "％"},
}
_UNKNOWN = str.maketrans("%{}$~", "％｛｝＄～")


def rewrite(text: str, say: Say, language: str | None) -> str:
    entries = list(_entries(text))
    old = next((x for _, x in entries if not x["context"] and not _joined(x["one"])), None)
    needs_plurals = any(entry["many"] for _, entry in entries)
    header = _header(_joined(old["forms"]) if old else "", language, needs_plurals)
    singular, count = _plural_forms(header) if needs_plurals else (lambda _: 0, 1)
    result = [] if old or not entries else ['msgid ""\n', _field("msgstr", header), "\n\n"]
    for comments, entry in entries:
        forms = [_joined(x) for x in re.findall(rf"msgstr(?:\[\d+\])?({_STRINGS})", entry["forms"])]
        written = entry["forms"]
        if entry is old and header != forms[0]:
            written = _field("msgstr", header)
        elif entry is not old and not all(forms):
            flags = ",".join(re.findall(r"(?m)^#,(.*)", comments.rpartition("#~ ")[2]))
            formats = set(re.findall(r"(?<![\w-])(?!no-)(?:possible-)?([\w-]+)-format", flags))
            try:
                new = _forms(entry, formats, singular, count, say)
            except Malformed as error:
                raise Malformed.at(text, entry.start(), str(error)) from None
            if all(new):
                keys = [f"msgstr[{i}]" for i in range(count)] if entry["many"] else ["msgstr"]
                forms += [""] * count
                written = "\n".join(_field(x, forms[i] or new[i]) for i, x in enumerate(keys))
                comments = comments if "fuzzy" in flags else _fuzzy(comments, bool(flags))
        result += [comments, text[entry.start() : entry.start("forms")], written]
    return "".join(result) + text[entries[-1][1].end() if entries else 0 :]


def _entries(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    """Each entry, with the comments and blank lines before it."""
    done, seen = 0, set()
    while (comments := _COMMENTS.match(text, done)) and comments.end() < len(text):
        if not (entry := _ENTRY.match(text, comments.end())):
            message = "this is no valid entry, which is a msgid and a msgstr with quoted texts."
            raise Malformed.at(text, comments.end(), message)
        if (key := (entry["context"] and _joined(entry["context"]), _joined(entry["one"]))) in seen:
            raise Malformed.at(text, entry.start(), "an earlier entry has the same msgid.")
        seen.add(key)
        yield comments[0], entry
        done = entry.end()


def _joined(strings: str) -> str:
    """The text of several quoted strings, with its escapes as they are."""
    return "".join(re.findall(_STRING, strings))


def _field(key: str, text: str) -> str:
    lines = [line for line in re.findall(r"(?:[^\\]|\\[^n])*+(?:\\n)?", text) if line]
    return f"{key} " + "\n".join(f'"{line}"' for line in [""] * (len(lines) != 1) + lines)


def _fuzzy(comments: str, has_flags: bool) -> str:
    if has_flags:
        before, _, after = ("\n" + comments).rpartition("\n#,")
        return f"{before}\n#, fuzzy,{after}"[1:]
    previous = re.search(r"(?m)(?:^#\|.*\n)+\Z", comments)  # These lines must come last.
    place = previous.start() if previous else len(comments)
    return f"{comments[:place]}#, fuzzy\n{comments[place:]}"


def _header(header: str, language: str | None, needs_plurals: bool) -> str:
    """The header, with UTF-8 as its charset and with a template's blanks filled."""
    lines = [line for line in header.split(r"\n") if line]
    fields = {x.partition(":")[0].strip().lower(): x.partition(":")[2].strip() for x in lines}
    changes: dict[str, str | None] = {}
    if not re.search(r"(?i)charset=utf-8\b", fields.get("content-type", "")):
        changes["Content-Type"] = "text/plain; charset=UTF-8"
    if language and not fields.get("language"):
        changes["Language"] = re.sub(r"[^\w@]", "_", language)
    if not re.search(r"nplurals\s*=\s*\d", fields.get("plural-forms", "")):
        rule = changes["Plural-Forms"] = _plural_rule(language or fields.get("language", ""))
        if needs_plurals and not rule:
            raise Malformed(
                "it has plurals, but its header has no Plural-Forms, and none are known for the "
                f"language {language or fields.get('language', '')!r}. Name the language with "
                "--target_language, such as de or pt_BR, or add Plural-Forms to the header."
            )
    new = [line for line in lines if line.partition(":")[0].strip().title() not in changes]
    new += [f"{key}: {value}" for key, value in changes.items() if value]
    return header if new == lines else "".join(line + r"\n" for line in new)


def _plural_rule(language: str) -> str | None:
    import babel.messages.plurals
    import babel.plural

    try:
        locale = babel.Locale.parse(language.replace("-", "_"))
    except (ValueError, babel.UnknownLocaleError):
        return None
    if locale.language in babel.messages.plurals.PLURALS:
        return babel.messages.plurals.get_plural(locale).plural_forms
    return babel.plural.to_gettext(locale.plural_form)


def _plural_forms(header: str) -> tuple[Callable[[int], int], int]:
    """The function from a number to the index of its form, and how many forms there are."""
    try:
        count, rule = re.findall(r"nplurals\s*=\s*(\d+)\s*;\s*plural\s*=([^;\\]*)", header)[0]
        form = gettext.c2py(rule.strip())
        if int(count) <= 10 and all(0 <= form(n) < int(count) for n in range(200)):
            return form, int(count)
    except (IndexError, ValueError, ZeroDivisionError, SyntaxError):
        pass
    raise Malformed(
        "the header's Plural-Forms is not valid. Remove it, and give --target_language."
    )


def _forms(
    entry: re.Match[str], formats: set[str], form: Callable[[int], int], count: int, say: Say
) -> list[str]:
    """The singular is for the form of 1, unless that form needs the plural's directives."""
    one = _joined(entry["one"])
    if not entry["many"]:
        return [_message(one, formats, say)]
    many = _joined(entry["many"])
    own, all_ = ([x.source for x in _directives(_pieces(y, formats))] for y in (one, many))
    is_named = all(re.match(r"%\(|\{[^\W\d]", word) for word in all_)
    may_lack = set(own) <= set(all_) if is_named else not own and formats <= {"c", "objc"}
    is_only_one = [n for n in range(200) if form(n) == form(1)] == [1]
    has_singular = count > 1 and (own == all_ or (may_lack and is_only_one))
    sources = [one if has_singular and index == form(1) else many for index in range(count)]
    return [_message(source, formats, say) for source in sources]


def _message(source: str, formats: set[str], say: Say) -> str:
    """The translation as a PO file spells it, or nothing if its directives are not understood."""
    table = str.maketrans({"\\": r"\\", '"': r"\"", **_spellings(formats)})
    if formats - _SPELLINGS.keys():
        if source != source.translate(_UNKNOWN):
            return ""
        table |= {code: chr(other) for code, other in _UNKNOWN.items()}
    old = list(_pieces(source, formats))
    directives = [x for x in _directives(old) if "%" in x.source]
    can_number = formats == {"c"} and all(
        re.fullmatch(r"%[^$*]*[^m]", x.source) for x in directives
    )
    if not can_number and sum(len(re.findall(r"%(?!\(|\d+\$)", x.source)) for x in directives) > 1:
        old = [x._replace(is_fixed=True) for x in old]
    pieces = inline.translated(old, say)
    if can_number:
        pieces = _numbered(pieces, [x for x in directives if x.name == "printf"])
    # msgfmt wants a newline at either end just where the source has one.
    filled = [i for i, x in enumerate(pieces) if x.name != "br" and (x.source or x.text)] or [0]
    pieces = pieces[filled[0] : filled[-1] + 1]
    opens_tag = r"<(?=[a-zA-Z/!?])" + ("" if re.search("<[%{$]", source) else "|<$")
    return inline.written(pieces, lambda x: re.sub(opens_tag, "‹", x).translate(table))


def _directives(pieces: Iterable[Piece]) -> list[Piece]:
    """The placeholders, and the tags that have one inside, such as <a href="%s">."""
    return [x for x in pieces if x.role != "text" and re.search("[%{$]", x.source)]


def _numbered(pieces: list[Piece], directives: list[Piece]) -> list[Piece]:
    """If the translator has changed the order of C's directives, %s becomes %2$s, say."""
    numbers = {id(x): number for number, x in enumerate(directives, 1)}
    if [id(x) for x in pieces if id(x) in numbers] == list(numbers):
        return pieces
    new = {id(x): x._replace(source=f"%{numbers[id(x)]}${x.source[1:]}") for x in directives}
    return [new.get(id(x), x) for x in pieces]


def _spellings(formats: set[str]) -> dict[str, str]:
    return {key: x for name in formats for key, x in _SPELLINGS.get(name, {}).items()}


def _pieces(source: str, formats: set[str]) -> Iterator[Piece]:
    reads = {r"\"": '"', r"\\": "\\"} | {x: key for key, x in _spellings(formats).items() if x[1:]}
    printf = _PRINTF.format(" I" if "%%" in reads else "")  # Elsewhere "100% sure" is prose.
    pattern = (
        rf"(?P<text>{'|'.join(map(re.escape, reads))})|(?P<wall>^(?:\\n)+|{_WALL})|(?P<br>\\n)"
        rf"|(?P<printf>{printf})|(?P<word>{_PLACEHOLDER})"
        r"|<(?P<end>/?)(?P<tag>[a-zA-Z]\w*+)[^<>]*+>"
        r"|(?P<escape>\\(?:[0-7]{1,3}(?:\[[\d;]*m)?|x[\da-fA-F]+|.))|(?P<rest>\w+|.)"
    )
    for found in re.finditer(pattern, source):
        kind, part = found.lastgroup, found[0]
        if kind in ("text", "rest"):
            yield Piece("text", part, reads.get(part, part))
        elif kind == "tag":
            yield Piece("close" if found["end"] else "open", part, name="<" + found["tag"])
        elif kind in ("printf", "word"):
            yield Piece("word", part, name=kind, is_fixed=part == "{}" or part.startswith("{:"))
        else:
            yield Piece("gap", part, name="br") if kind == "br" else Piece("wall", part)
