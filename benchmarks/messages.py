"""Translates samples of real catalogues, and has other parsers judge the syntax of the result.

    python -m benchmarks.messages FILE... [--model google-t5/t5-small] [--sample 200] [--lines]

A file is a PO template, or a JSON file of ICU messages. The sample is drawn from the messages that
have any syntax. With --lines, they are translated as plain lines, as a server's client sends them.
The judges are docutils, pyicumessageformat and gettext's msgfmt. These catalogues are on PyPI:

    spyder                    spyder/locale/spyder.pot, with accelerators
    flask (its sdist)         sphinx-build -b gettext -D gettext_compact=flask docs .
    home-assistant-frontend   hass_frontend/static/translations/config/en-*.json, with plurals
"""

import argparse
import collections
import json
import random
import re
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import babel
import docutils.frontend
import docutils.nodes
import docutils.parsers.rst
import docutils.utils
import polib
import pyicumessageformat

import transformer

_SYNTAX = re.compile(r"[&%{`*_]|::$")
_ACCELERATOR = re.compile(r"(?<!&)&(?!\w+;)(?=\w)")
_ROLE = re.compile(r"(?<![\w`]):([\w:.+-]+):`")
_HEADER = {"Content-Type": "text/plain; charset=UTF-8"}


def restructured(message: str) -> collections.Counter[tuple[str, str]]:
    """Counts what docutils finds in a paragraph: literals, roles, links, emphasis and errors."""
    # docutils lacks Sphinx's roles, so each becomes a role of its own that names the real one.
    message = _ROLE.sub(r":code:`\1 ", message)
    parser = docutils.parsers.rst.Parser()
    settings = docutils.frontend.get_default_settings(parser)
    settings.report_level = settings.halt_level = 5
    tree = docutils.utils.new_document("message", settings)
    parser.parse(f"So {message.rstrip(':')}", tree)
    found = collections.Counter[tuple[str, str]]()
    if message.endswith("::"):
        found["block", ""] += 1
    for node in tree[0].findall(docutils.nodes.Inline):
        text = node.astext()
        if node.tagname in ("emphasis", "strong"):
            text = ""
        elif node.tagname == "reference":
            text = node.get("refuri") or node.get("refname", "")
        elif node.tagname == "target":
            continue
        elif "code" in node["classes"]:
            # The label before a <target> may be translated.
            text = re.sub(r" .*<", " <", text)
        found[node.tagname, text] += 1
    return found


def icu_parts(message: str) -> list[dict[str, Any]] | None:
    """Returns the arguments that an ICU parser finds at any depth, or None for a syntax error."""

    def walk(nodes: list[Any]) -> Iterator[dict[str, Any]]:
        for node in nodes:
            if isinstance(node, dict):
                yield node
                for branch in node.get("options", {}).values():
                    yield from walk(branch)

    try:
        return list(walk(pyicumessageformat.Parser().parse(message)))
    except SyntaxError:
        return None


def _keeps_icu(source: str, target: str, language: str) -> bool:
    """Returns whether a translation has the source's arguments and the language's categories."""
    old, new = icu_parts(source) or [], icu_parts(target) or []
    categories = babel.Locale.parse(language).plural_form.tags | {"other"}
    plurals = [part for part in new if part.get("type") == "plural"]
    return {part["name"] for part in old} == {part["name"] for part in new} and all(
        {key for key in part["options"] if key[0] != "="} == categories for part in plurals
    )


def _branches(message: str) -> set[str]:
    """Returns the stretches of prose directly inside the branches of an ICU message."""
    options = (part.get("options", {}) for part in icu_parts(message) or [])
    nodes = (node for branches in options for branch in branches.values() for node in branch)
    return {node for node in nodes if isinstance(node, str) and re.search("[a-z]{3}", node)}


def _entries(path: Path) -> list[Any]:
    if path.suffix != ".json":
        return [entry for entry in polib.pofile(str(path)) if not entry.msgid_plural]

    def texts(value: Any) -> Iterator[str]:
        if isinstance(value, str):
            yield value
        else:
            for child in value.values():
                yield from texts(child)

    content = json.loads(path.read_text(encoding="utf-8"))
    messages = dict.fromkeys(" ".join(text.split()) for text in texts(content))
    return [
        polib.POEntry(msgid=text) for text in messages if re.search(r", *(plural|select)", text)
    ]


def _catalogue(entries: list[Any]) -> Any:
    catalogue = polib.POFile()
    catalogue.metadata = dict(_HEADER)
    catalogue.extend(entries)
    return catalogue


def _sample(entries: list[Any], size: int) -> list[Any]:
    """Returns entries that have syntax, first those with an accelerator, without translations."""
    entries = [entry for entry in entries if _SYNTAX.search(entry.msgid) and not entry.obsolete]
    random.Random(0).shuffle(entries)
    entries.sort(key=lambda entry: not _has_accelerator(entry.msgid))
    return [
        polib.POEntry(msgid=entry.msgid, msgctxt=entry.msgctxt, flags=entry.flags)
        for entry in entries[:size]
    ]


def _has_accelerator(message: str) -> bool:
    return len(_ACCELERATOR.findall(message)) == 1 and not re.search("[`<]|://", message)


def _judge(
    entries: list[Any], language: str, translate: Callable[[list[str]], list[str]]
) -> dict[str, list[tuple[Any, bool]]]:
    """Returns, for each check, the entries that it applies to and whether each has passed."""
    checks = collections.defaultdict(list)
    marked = [entry for entry in entries if _has_accelerator(entry.msgid)]
    unmarked = translate([entry.msgid.replace("&", "") for entry in marked])
    for entry, plain in zip(marked, unmarked, strict=True):
        checks["has one accelerator"].append((entry, _has_accelerator(entry.msgstr)))
        word = re.findall(r"\w*&\w+", entry.msgid)[0].replace("&", "").lower()
        is_english = word in entry.msgstr.replace("&", "").lower() and word not in plain.lower()
        checks["marked word is translated as the plain one"].append((entry, not is_english))
    for entry in entries:
        source, target = entry.msgid, entry.msgstr
        checks["is filled"].append((entry, bool(target)))
        if _branches(source) or re.search(r", *(plural|select)", source):
            is_kept = _keeps_icu(source, target, language)
            checks["has ICU's arguments and categories"].append((entry, is_kept))
            is_new = (
                bool(target)
                and target != source
                and _branches(source).isdisjoint(_branches(target))
            )
            checks["has no branch with the source's words"].append((entry, is_new))
        elif re.search(r"`|\*\w|::$", source) and "\n" not in source:
            is_kept = restructured(source) == restructured(target)
            checks["has reStructuredText's markup"].append((entry, is_kept))
    return checks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--prefix", default="translate English to German: ")
    parser.add_argument("--language", default="de")
    parser.add_argument("--sample", type=int, default=200)
    parser.add_argument("--lines", action="store_true")
    parser.add_argument("--msgfmt", default="msgfmt")
    parser.add_argument("--output", type=Path, help="A folder for the translated samples.")
    arguments = parser.parse_args()
    translator = transformer.load(arguments.model)
    options = {"prefix": arguments.prefix, "beam_size": 1}

    def translate(lines: list[str]) -> list[str]:
        return translator.translate(lines, **options)

    for path in arguments.files:
        entries = _sample(_entries(path), arguments.sample)
        if arguments.lines:
            entries = [entry for entry in entries if "\n" not in entry.msgid]
            outputs = translate([entry.msgid for entry in entries])
            for entry, output in zip(entries, outputs, strict=True):
                entry.msgstr = output
            text = str(_catalogue(entries))
        else:
            template, language = str(_catalogue(entries)), arguments.language
            text = translator.translate_document(
                template, "po", target_language=language, **options
            )
        if arguments.output:
            (arguments.output / f"{path.stem}.po").write_text(text, encoding="utf-8")
        command = [arguments.msgfmt, "--check", "--use-fuzzy", "--output-file=-", "-"]
        compiled = subprocess.run(command, input=text.encode(), capture_output=True)
        print(f"{path.name}: msgfmt --check {'fails' if compiled.returncode else 'passes'}")
        for name, results in _judge(polib.pofile(text), arguments.language, translate).items():
            print(f"  {sum(passed for _, passed in results)} of {len(results)}: {name}")
            for entry in [entry for entry, passed in results if not passed][:3]:
                print(f"      {entry.msgid!r}\n   -> {entry.msgstr!r}")


if __name__ == "__main__":
    main()
