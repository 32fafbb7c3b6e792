"""Fake translators, and checks of their documents by parsers that did not write them."""

import random
import re
import shutil
import subprocess

import lxml.html
import polib
import pysubs2
from markdown_it import MarkdownIt
from mdit_py_plugins.gfm import gfm_plugin

from transformer import documents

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
    return ["".join(map(turned, reversed(own))) for own in parts]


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


def rendered(markdown):
    return MarkdownIt("commonmark").use(gfm_plugin, front_matter=True).render(markdown)


def parsed(html):
    parser = lxml.html.HTMLParser(encoding="utf-8")
    return lxml.html.document_fromstring(b"<html>" + html.encode(), parser)


def tree(element, words, order):
    """An element's name, attributes and children. Code is as it is, and prose is `words` of it."""
    name = str(element.tag).rpartition("}")[2]
    if name in CODE or not isinstance(element.tag, str):
        words = str.split if name == "code" or name not in CODE else str
    attributes = sorted(element.attrib.items()) if name != "meta" else []
    children = [repr(words(element.text or ""))]
    for child in element:
        children += [tree(child, words, order), repr(words(child.tail or ""))]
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


def check_subtitles(old, new, kind, translator):
    def cues(text):
        events = pysubs2.SSAFile.from_string(text, kind, keep_html_tags=True)
        return [(one.start, one.end) for one in events], " ".join(one.text for one in events)

    def tags(text):
        joined = re.sub(r"</([ibu])> *\\N<\1>", "", text).replace(r"\N", " ")
        return sorted(re.findall(r"</?(?:[a-zA-Z]|\d+:)[^<>]*>|\{\\", joined))

    def prose(text):
        text = re.sub(r"<[^<>]*>", "", text.replace(r"\N", " "))
        return view(translator)[0](lxml.html.fromstring(f"<p>{text}</p>").text_content())

    (old_times, old_text), (new_times, new_text) = cues(old), cues(new)
    assert new_times == old_times
    assert re.findall(".*-->.*", new) == re.findall(".*-->.*", old)
    assert len(re.findall(r"\n\s*\n", new)) == len(re.findall(r"\n\s*\n", old))
    assert tags(new_text) == tags(old_text)
    assert prose(new_text) == prose(old_text)


def msgfmt_errors(text, *options):
    command = [MSGFMT, "--check", *options, "--output-file=-", "-"]
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    return done.stderr.decode(errors="replace") if done.returncode else ""


def check_po(old, new, translator):
    before, after = polib.pofile(old), polib.pofile(new)
    words = view(translator)[0]
    for one, other in zip(before, after, strict=True):
        for field in ("msgctxt", "msgid", "msgid_plural", "comment", "tcomment", "occurrences"):
            assert getattr(other, field) == getattr(one, field)
        if one.msgstr or one.obsolete or (one.msgid_plural and all(one.msgstr_plural.values())):
            assert str(other) == str(one)
        elif one.msgid_plural:
            assert other.fuzzy and all(other.msgstr_plural.values())
        else:
            assert other.fuzzy and other.msgstr
            assert words(other.msgstr) == words(one.msgid)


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
        check_subtitles(text, new, kind, translator)
    return new
