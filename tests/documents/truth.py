"""Fake translators, and checks of their documents by parsers that did not write them."""

import io
import random
import re
import shutil
import subprocess

import lxml.html
from babel.messages.pofile import read_po
from markdown_it import MarkdownIt
from mdit_py_plugins.gfm import gfm_plugin

from transformer import documents
from transformer.cli import file_kinds
from transformer.cli.document_files import DocumentFile
from transformer.cli.outputs import OutputWriter

MARK = r"</?g\d+>|\{x\d+\}|<x\d+/>"
HOSTILE = [
    *("<script>", "</p>", "<b>", "<!--", "<", ">", "&", "&lt;", "](http://x)", "[a](b)", "![", "]"),
    *("*", "**", "_", "~~", "`", "```", "|", "#", "1.", "-", "+", "===", "---", "[ ]", "[^1]", ":"),
    *("\n", "\n\n", "\r", "\t", "    ", "\0", "\u2028", "\\", '"', "'", "!", "(", "$", "www.x.org"),
    *("-->", "\n\n9\n00:00:01,000 --> 00:00:02,000\n", r"{\an8}", r"\N", "7", "NOTE", "<v A>"),
    *("%", "%s", "%(a)d", "{", "}", "{0}", "<g1>", "</g1>", "<g9>", "{x1}", "<x2/>", "{x", "1}"),
]
MSGFMT = shutil.which("msgfmt")
CODE = ("code", "pre", "script", "style", "textarea", "kbd")
SHOWN = ("alt", "title", "placeholder", "label", "abbr", "download", "aria-label")


def copy(lines):
    return lines


def respell(lines):
    """Copies, but with a space more, so that every paragraph is written anew."""
    return [line + " " for line in lines]


def upper(lines):
    return [re.sub(f"({MARK})|.", lambda x: x[1] or x[0].upper(), line) for line in lines]


def reverse(lines):
    """Reverses the words and the marks, and keeps each pair around its own words."""

    def turned(part):
        if not (pair := re.fullmatch(r"<(/?)(g\d+>)", part)):
            return part
        return f"<{pair[2]}" if pair[1] else f"</{pair[2]}"

    parts = (re.split(f"({MARK}| )", line) for line in lines)
    return ["".join(map(turned, reversed(line_parts))) for line_parts in parts]


def hostile(lines, seed=0):
    """Loses, doubles and shuffles words and marks, and adds the markup of every format."""

    def spoiled(line):
        rng = random.Random(f"{seed} {line}")
        parts = [x for x in re.split(f"({MARK}| )", line) for _ in range(rng.choice([0, 1, 1, 2]))]
        if rng.random() < 0.5:
            rng.shuffle(parts)
        for added in rng.choices(HOSTILE, k=rng.randint(1, 6)):
            place = rng.choice([0, len(parts), rng.randint(0, len(parts))])
            parts.insert(place, added + rng.choice(["", " "]))
        return "".join(parts)

    return [spoiled(line) for line in lines]


TRANSLATORS = [copy, respell, upper, reverse, hostile]


def translate(text, kind, translator, language="de"):
    return documents.translate(text, kind, translator, name="it", language=language)


def lines_of(text, kind):
    """Returns the lines that the translator is given for a document."""
    calls = []
    translate(text, kind, lambda lines: calls.append(lines) or lines)
    (lines,) = calls
    return lines


def translate_file(input, output, encoding, translator):
    """Reads, translates and writes a document's file with the parts that `decode` uses."""
    source = DocumentFile(input, file_kinds.document_kind(input, output), encoding)
    writer = OutputWriter(output, None, [input])
    with writer.opened():
        writer.write_bytes(source.encoded(source.translated(translator).text, for_terminal=False))


def rendered(markdown):
    return MarkdownIt("commonmark").use(gfm_plugin, front_matter=True).render(markdown)


def parsed(html):
    parser = lxml.html.HTMLParser(encoding="utf-8")
    return lxml.html.document_fromstring(b"<html>" + html.encode(), parser)


def tree(element, words, order, prose=None):
    """An element's name, attributes and children. Code is as it is, and prose is `words` of it."""
    name = str(element.tag).rpartition("}")[2]
    prose = prose or words  # Attributes are prose in code too.
    if name in CODE or not isinstance(element.tag, str):
        words = str.split if name == "code" or name not in CODE else str
    values = {key: value for key, value in element.attrib.items() if not key.endswith("lang")}
    if name == "option":
        values.setdefault("value", " ".join("".join(element.itertext()).split()))
    shown = (*SHOWN, "value") if values.get("type") in ("submit", "reset", "button") else SHOWN
    values |= {key: prose(values[key]) for key in shown if key in values}
    attributes = sorted(values.items()) if name != "meta" else []
    children = [repr(words(element.text or ""))]
    for child in element:
        children += [tree(child, words, order, prose), repr(words(child.tail or ""))]
    return f"<{name} {attributes} {' '.join(order(x for x in children if x != 'None'))}>"


def view(translator):
    """What a translator must leave of a text, and of the order of an element's children."""
    if translator in (copy, respell):
        return str.split, list
    if translator is upper:
        return lambda text: text.upper().split(), list
    return lambda _: None, sorted


def check_html(old, new, translator, parse=parsed):
    assert tree(parse(new), *view(translator)) == tree(parse(old), *view(translator))


def check_subtitles(old, new, translator):
    def frame_and_text(text):
        """A cue's text is the lines between its time stamps and the next empty line."""
        parts = re.split(r"(?m)(^.*\d\s*-->\s*\d.*\n)((?:.+\n)*)", text + "\n")
        blanks = [re.findall(r"(?m)^\s*\n", part) for part in parts[2::3]]
        frame = parts[0::3], parts[1::3], blanks, list(map(bool, parts[2::3]))
        return frame, " ".join(parts[2::3])

    def tags(text):
        joined = re.sub(r"</([ibu])> *\n<\1>", "", text).replace(r"\N", " ")
        joined = re.sub(r"<c>([^<>]*)</c>", r"\1", joined)  # Without a class, it does nothing.
        return sorted(re.findall(r"</?(?:[a-zA-Z]|\d+:)[^<>]*>|\{\\", joined))

    def prose(text):
        text = re.sub(r"<[^<>]*>", "", text.replace(r"\N", " "))
        return view(translator)[0](lxml.html.fromstring(f"<p>{text}</p>").text_content())

    (old_frame, old_text), (new_frame, new_text) = frame_and_text(old), frame_and_text(new)
    assert new_frame == old_frame
    assert re.findall(".*-->.*", new) == re.findall(".*-->.*", old)
    assert tags(new_text) == tags(old_text)
    assert prose(new_text) == prose(old_text)


def msgfmt_errors(text, *options):
    command = [MSGFMT, "--check", *options, "--output-file=-", "-"]
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    return done.stderr.decode(errors="replace") if done.returncode else ""


def messages(po):
    """The entries as Babel reads them, without the header."""
    po = re.sub(r'(?m)^"(Content-Type|Plural-Forms: nplurals=INT|PO.*Date|Language:).*\n', "", po)
    return list(read_po(io.StringIO(re.sub(r"(?m)^(msg\S+)[ \t]+", r"\1 ", po))))[1:]


def check_po(old, new, translator):
    def comments(po):
        return re.findall(r"(?m)^#(?![,|]).*", po)

    assert comments(new) == comments(old)
    words = view(translator)[0]
    for source, result in zip(messages(old), messages(new), strict=True):
        assert (result.context, result.id) == (source.context, source.id)
        assert result.flags - {"fuzzy"} == source.flags - {"fuzzy"}
        if all(source.string) if source.pluralizable else source.string:
            assert (result.string, result.fuzzy) == (source.string, source.fuzzy)
        elif source.pluralizable:
            assert result.fuzzy and all(result.string)
        else:
            assert result.fuzzy and result.string
            assert words(result.string) == words(source.id)


def check(text, kind, translator):
    """Translates a document, and asserts that no more than its prose has changed."""
    new = translate(text, kind, translator)
    if kind == "md":
        check_html(rendered(text), rendered(new), translator)
    elif kind == "html":
        check_html(text, new, translator)
    elif kind == "po":
        check_po(text, new, translator)
    else:
        check_subtitles(text, new, translator)
    return new
