"""Tells what kind of file `decode` is given, and rejects those that it would mangle as lines."""

import itertools
import re
from collections.abc import Iterable

from transformer.data.reading import formats, tables, text
from transformer.errors import InputError
from transformer.runtime import files

SUPPORTED = (
    "decode reads lines of text, documents (Markdown .md and .mdx, HTML .html, subtitles .srt and "
    ".vtt, gettext .po and .pot, XLIFF .xlf and .xliff) and tables (.csv, .tsv, .xlsx, .parquet, "
    ".tmx, and records in .jsonl or .json). Converters make PO or XLIFF of other formats: "
    "Translate Toolkit's prop2po, android2po and json2po, po4a, and Okapi's Tikal for office files."
)
# This equals `documents.SUFFIXES`, which decoding plain lines must not import.
DOCUMENT_FORMATS = {kind: kind for kind in ("md", "mdx", "html", "srt", "vtt", "po", "xlf")}
DOCUMENT_FORMATS |= {"markdown": "md", "htm": "html", "pot": "po", "xliff": "xlf"}
_AS_LINES = "To translate each line as it is, syntax included, give --format text."
# A corpus is often named for its language, so codes such as .ts, .arb and .mo must not be here.
_BINARY = frozenset(
    "pdf doc docx ppt pptx xls odt odp ods epub idml pages gmo qm".split()  # noqa: SIM905
)
_MARKUP = frozenset(
    """properties xml yml yaml ftl rst toml ini cfg conf json5 jsonc ipynb sdlxliff resx
    resw strings stringsdict xcstrings plist xaml dita ditamap dtd svg sgm sgml xhtml adoc asciidoc
    rmd qmd textile tex latex texi rtf ass ssa sbv ttml dfxp php jsp erb hbs twig jinja j2
    njk liquid vue svelte js jsx tsx py css java kt scala swift dart go rb cpp hpp cxx scss
    bash zsh ps1 ejs aspx cshtml gohtml tmpl""".split()  # noqa: SIM905
)
_OPENINGS = {  # They tell a file whose name does not, such as standard input.
    r"<\?xml\s": "XML",
    r"(?i)<!doctype\s+html|<html[\s>]": "HTML",
    r"WEBVTT$": "WebVTT",
    r'msgid\s+"': "PO",
    r"\{\\rtf": "RTF",
    r"\{$": "JSON",
}
# Source code is known by its content too, since .ts, .cs, .pl and .sh are also codes of languages.
_COMMENT = re.compile(r"//|/?\*|#(?!!/|include)|--")
_FIRST_STATEMENT = re.compile(
    r"""
    \#!/ | \#include\ *[<"] | <\?php | module\.exports\b | ["']use\ strict
    | export\ (?:default\ *(?:[{[]|\w+[(;]) | (?:const|let|var)\ [\w$]+\ *[:=])
    | (?:const|let|var|local)\ [\w$]+\ *[:=].*[;{[(]$
    | import\ (?:.*\ from\ )?["'][^"'\ ]+["'];?$ | from\ [\w.]+\ import\ \w+(?:,\ \w+)*$
    | (?:import|package|use|using)\ [\w.:]+;$ | (?:def|fn|func|function)\ \w+\(
    """,
    re.VERBOSE,
)
_CODE_SAMPLE_LINES = 200


def suffix(path: str | None) -> str:
    """Returns a path's suffix in lower case, without any .gz, or "" if it has none."""
    return tables.suffix(path) if path and "." in path.lower().removesuffix(".gz") else ""


def is_known(kind: str) -> bool:
    """Returns whether a suffix is that of a file which `decode` reads."""
    return kind in (*DOCUMENT_FORMATS, *tables.SUFFIXES, "txt")


def document_kind(input: str | None, output: str | None) -> str | None:
    """Returns the suffix of a document, or None for lines. Standard input takes the output's."""
    kind, output_kind = suffix(input or output), suffix(output)
    if kind not in DOCUMENT_FORMATS or output_kind == "txt":
        return None
    format = DOCUMENT_FORMATS[kind]
    if DOCUMENT_FORMATS.get(output_kind, format) != format or (kind, output_kind) == ("po", "pot"):
        raise InputError(
            f"--output {output} is named as {output_kind}, but {input} is {kind}, and a document "
            f"keeps its kind. Name it .{format}, or .txt to translate the file as plain lines."
        )
    return kind


def refuse_file(
    path: str | None, output: str | None, encoding: str | None, *, is_layout_given: bool
) -> None:
    """Rejects a file by its name, and standard input by the name of the `output`.

    Markup passes if `is_layout_given`, which means that the user has asked for lines or a column.
    """
    name = path or output or ""
    kind = tables.suffix(name) if "." in name else ""
    if kind in _BINARY:
        raise InputError(f"{name} is a .{kind} file, which cannot be translated. {SUPPORTED}")
    if is_layout_given:
        return
    if kind in _MARKUP:
        raise InputError(
            f"{name} is a .{kind} file, whose syntax would not survive. {SUPPORTED} {_AS_LINES}"
        )
    if path and kind == "json" and files.locate(path).is_file():
        _refuse_other_json(path, encoding)


def refuse_opening(name: str, lines: Iterable[str]) -> None:
    """Rejects what is about to be read as lines, if it begins as a structured format or as code."""
    head = list(itertools.islice(filter(None, map(str.strip, lines)), _CODE_SAMPLE_LINES))
    kinds = [kind for opening, kind in _OPENINGS.items() if head and re.match(opening, head[0])]
    if _is_source_code(head):
        kinds.append("source code")
    if kinds:
        raise InputError(
            f"{name} begins as {kinds[0]} does, and is no plain text. {SUPPORTED} A document is "
            f"known by the suffix of --input, or else of --output. {_AS_LINES}"
        )


def _is_source_code(lines: list[str]) -> bool:
    """Returns whether the first line after any comments is a statement, or begins a block."""
    statements = [line for line in lines if not _COMMENT.match(line)]
    if not statements:
        return False
    opens_block = any(line.endswith("{") for line in statements[:5])
    has_block = opens_block and any(line.startswith("}") or line.endswith('",') for line in lines)
    return has_block or bool(_FIRST_STATEMENT.match(statements[0]))


def _refuse_other_json(path: str, encoding: str | None) -> None:
    """Rejects a JSON file that has no records, such as the one object of a program's messages."""
    if formats.is_json_array(path, encoding):
        try:
            next(formats.json_array(path, encoding), None)
        except InputError as error:
            raise InputError(f"{error} {SUPPORTED}") from None
        return
    lines = filter(str.strip, text.raw_lines(path, encoding, formats.MAX_JSON_BYTES))
    if next(lines, None) and not next(lines, None):
        raise InputError(f"{path} is one JSON object, and no table of records. {SUPPORTED}")
