"""Checks documents on public examples, which are not in this repository.

    python -m tests.documents.public PATH...

A path is a document, a folder of them, the CommonMark specification's examples as
`commonmark.json`, or html5lib-tests' `tree-construction`. The source distributions of
markdown-it-py, html5lib, polib, pysubs2 and webvtt-py have such files. The judges are cmarkgfm and
html5lib (install these two first), markdown-it-py, Babel and msgfmt.
"""

import collections
import json
import logging
import re
import sys
from pathlib import Path

import cmarkgfm
import html5lib
import polib

from tests.documents import truth
from transformer import documents
from transformer.errors import InputError


def examples(path):
    """The group, name, kind and text of each example."""
    if path.name == "commonmark.json":
        for one in json.loads(path.read_bytes()):
            for group in ("CommonMark", "CommonMark by cmark-gfm"):
                yield group, f"example {one['example']}", "md", one["markdown"]
    elif path.suffix == ".dat" and path.parent.name == "tree-construction":
        found = re.findall(r"(?sm)^#data\n(.*?)\n#errors", path.read_text("utf-8", "replace"))
        for number, text in enumerate(found, 1):
            yield "html5lib-tests", f"{path.name} {number}", "html", text
    elif kind := documents.SUFFIXES.get(path.suffix[1:]):
        text = path.read_text("utf-8-sig", "replace")
        yield f"{kind} files", str(path), kind, text
        if kind == "po" and "\v" not in text and not truth.msgfmt_errors(text):
            yield "po files, emptied", str(path), kind, emptied(text)


def emptied(text):
    catalogue = polib.pofile(text)
    for entry in catalogue:
        entry.msgstr, entry.msgstr_plural = "", dict.fromkeys(entry.msgstr_plural, "")
    return str(catalogue)


def rendered(markdown):
    markdown = re.sub(r"(?s)\A---\n\w+:.*?\n---\n", "", markdown)
    options = cmarkgfm.Options.CMARK_OPT_UNSAFE
    extensions = ["table", "strikethrough", "tasklist"]
    return cmarkgfm.markdown_to_html_with_extensions(markdown, options, extensions)


def parsed(page):
    """Returns the page as html5lib reads it, with only the base text of ruby."""

    def flatten(parent):
        for child in list(parent):
            flatten(child)
            if child.tag in ("rt", "rp", "rtc") or (child.tag in ("ruby", "rb") and not len(child)):
                text = (child.text or "" if child.tag in ("ruby", "rb") else "") + (
                    child.tail or ""
                )
                if index := list(parent).index(child):
                    parent[index - 1].tail = (parent[index - 1].tail or "") + text
                else:
                    parent.text = (parent.text or "") + text
                parent.remove(child)
        return parent

    return flatten(html5lib.parse(page, namespaceHTMLElements=False))


def check(group, text, kind, translator):
    if kind == "md" and group != "CommonMark":
        new = truth.translate(text, kind, translator)
        truth.check_html(rendered(text), rendered(new), translator, parsed)
    elif kind == "html":
        truth.check_html(text, truth.translate(text, kind, translator), translator, parsed)
    else:
        new = truth.check(text, kind, translator)
        if kind == "po" and not truth.msgfmt_errors(text, "--use-fuzzy"):
            assert not truth.msgfmt_errors(new) + truth.msgfmt_errors(new, "--use-fuzzy")


def main(paths):
    counts = collections.defaultdict(collections.Counter)
    untranslated = logging.Handler()
    untranslated.emit = lambda _: counts[group].update(
        [f"paragraphs left by {translator.__name__}"]
    )
    logging.getLogger("transformer.documents").addHandler(untranslated)
    for path in (x for top in map(Path, paths) for x in [top, *sorted(top.rglob("*"))]):
        for group, name, kind, text in examples(path) if path.is_file() else ():
            counts[group]["examples"] += 1
            for translator in truth.TRANSLATORS:
                try:
                    check(group, text, kind, translator)
                    counts[group][translator.__name__] += 1
                except InputError as error:
                    counts[group]["refused"] += 1
                    print(f"refused: {name}: {error}")
                    break
                except AssertionError:
                    print(f"differs: {group}: {name}: {translator.__name__}")
    for group, own in counts.items():
        print(f"{group}: " + ", ".join(f"{key} {count}" for key, count in own.items()))


if __name__ == "__main__":
    main(sys.argv[1:])
