"""The settings at the top of a Markdown file."""

import json
import re

from transformer.documents import inline

_YAML = re.compile(r"(?s)---[ \t]*\n(?=\s*(?:#|[^\n:]*:\s))(.*?\n)(?:---|\.\.\.)[ \t]*(?:\n|\Z)")
_TOML = re.compile(r"(?s)\+\+\+\n.*?\n\+\+\+(?:\n|\Z)")
_PROSE = ("title", "description", "summary")


def split(text: str) -> tuple[str, str]:
    found = _YAML.match(text) or _TOML.match(text)
    return (found[0], text[found.end() :]) if found else ("", text)


def rewrite(source: str, say: inline.Say) -> str:
    """Only plain strings at the top level are translated, and only in valid YAML."""
    import yaml

    if len(source) > 20_000 or not (found := _YAML.match(source)):
        return source
    try:
        root = yaml.compose(source[: found.end(1)], yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        return source
    done = len(source)
    for key, value in reversed(root.value) if isinstance(root, yaml.MappingNode) else ():
        start = value.start_mark.index
        old = source[start : value.end_mark.index].rstrip()
        is_string = value.tag.endswith(":str") and isinstance(value.value, str)
        if key.value in _PROSE and is_string and old[:1] not in "&!" and start < done:
            pieces = inline.translated([inline.plain(value.value)], say)
            if (new := inline.written(pieces, str)) != value.value:
                is_plain = not value.style and re.fullmatch(r"[^\W\d_]\w* [\w .'()?!-]*\w", new)
                new = new if is_plain else json.dumps(new, ensure_ascii=False)
                source, done = source[:start] + new + source[start + len(old) :], start
    return source
