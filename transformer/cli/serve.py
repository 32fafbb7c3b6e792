"""usage: transformer serve --model MODEL [--model MODEL ...] [--port N] [FLAGS]

Translates over HTTP, with the API of LibreTranslate. With several models, give each of
--source_language, --target_language, --tag, --prefix, --memory and --glossary once for all, or once
for each model, where "" gives a model none.
"""

import collections
import contextlib
import importlib.util
import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

from transformer.cli import common, table_flags
from transformer.config import DecodeConfig
from transformer.errors import InputError

if TYPE_CHECKING:
    from transformer.serving.routes import Route
    from transformer.translation.translator import Translator

log = logging.getLogger(__name__)

_SETTINGS = ("beam_size", "length_penalty", "max_length", "no_repeat_ngram", "dtype", "batch_size")
_PER_MODEL_FLAGS = {
    "tag": "serve only this tag of a model",
    "source_language": "the code of the language that a model reads; default: as in training",
    "target_language": "the code of the language that a model writes; default: as in training",
    "prefix": "text put before each input line",
    **table_flags.TABLES,
}
_LIBRARIES = ("starlette", "uvicorn", "python_multipart", "py3langid")
_WARMUP_LINE = "A line is read. So is <b>this</b> one, with {0} and 1234567."


def main(arguments: Sequence[str]) -> None:
    values = _flags()
    common.parse(values, arguments, __doc__, required=["model"], rare=table_flags.NAMES)
    table_flags.refuse_unused(values)
    if not all(map(importlib.util.find_spec, _LIBRARIES)):
        raise InputError('The server needs the "serve" extra: pip install ".[serve]" in the clone.')
    common.set_up_decoding(values)

    from transformer.serving import batching, clients, sockets, web

    key = values.api_key or os.environ.get("TRANSFORMER_API_KEY") or None
    settings = web.ServerSettings(key, values.max_characters, values.max_requests)
    with sockets.bound(values.host, values.port, bool(key)) as socket:
        routes = _routes(values)
        directions = (f"{route.source.code} to {route.target.code}" for route in routes)
        log.info("Preparing %s.", ", ".join(directions))
        with batching.batched([route.job for route in routes]) as jobs:
            routes = [route._replace(job=job) for route, job in zip(routes, jobs, strict=True)]
            for route in routes:
                with contextlib.suppress(InputError):  # This loads libraries, and indexes a memory.
                    route.for_client(clients.Client()).refreshed().texts([_WARMUP_LINE])
            sockets.serve(web.application(routes, settings), socket)


def _routes(values: flags.FlagValues) -> list["Route"]:
    """Returns a route for each pair of languages that the models serve."""
    from transformer.serving import languages, resources, routes
    from transformer.storage.runs import Direction

    options, count = (
        common.given_fields(values, DecodeConfig, skip=_PER_MODEL_FLAGS),
        len(values.model),
    )
    given = [values[name].value or [""] for name in _PER_MODEL_FLAGS]
    for name, flag_values in zip(_PER_MODEL_FLAGS, given, strict=True):
        if len(flag_values) not in (1, count):
            raise InputError(
                f"--{name} is given {len(flag_values)} times, and --model {count} times."
            )
    loaded: dict[str, Translator] = {}
    served: dict[tuple[str, str], str] = {}
    found: dict[tuple[str, str], Route] = {}
    readers = collections.defaultdict(list)  # The directions for each kind of table and its path.
    for index, name in enumerate(values.model):
        tag, source, target, prefix, *paths = (
            flag_values[index % len(flag_values)] or None for flag_values in given
        )
        tables = {kind: path for kind, path in zip(table_flags.TABLES, paths, strict=True) if path}
        model_options = options | dict.fromkeys(tables, resources.PLACEHOLDER)
        if name not in loaded:
            loaded[name] = common.load_model(values, options.get("dtype"), name)
        model = loaded[name]
        if not model.config.model.has_encoder:
            raise InputError(f"{name} is a language model, and only translators are served.")
        for pair in languages.served_pairs(
            model.trained, name, Direction(tag, source, target), prefix
        ):
            codes = (pair.source.code, pair.target.code)
            label = f"{name} {pair.direction.tag or ''}".strip()
            if codes in served:
                raise InputError(
                    f"Both {served[codes]} and {label} translate {' to '.join(codes)}. "
                    "Choose one with --tag, or give one another --source_language or "
                    "--target_language."
                )
            served[codes] = label
            job = routes.job_for(model, pair, prefix, model_options)
            found[codes] = routes.Route(pair.source, pair.target, job)
            for table in tables.items():
                readers[table].append(codes)
    for (kind, path), directions in readers.items():
        layout = table_flags.layout_class(kind)(
            encoding=values.encoding, **table_flags.given(values, kind)
        )
        resource = resources.Resource(kind, path, layout, directions)
        for codes in directions:
            found[codes] = found[codes]._replace(resources=(*found[codes].resources, resource))
    return list(found.values())


def _flags() -> flags.FlagValues:
    values = flags.FlagValues()
    common.define_model(values, several=True)
    flags.DEFINE_string("host", "127.0.0.1", "any but loopback needs an API key", values)
    flags.DEFINE_integer("port", 5000, "default: 5000; 0 takes a free one", 0, 65535, values)
    key_help = "what clients must send as api_key; default: TRANSFORMER_API_KEY, which ps hides"
    flags.DEFINE_string("api_key", None, key_help, values)
    for name, purpose in _PER_MODEL_FLAGS.items():
        flags.DEFINE_multi_string(name, None, purpose, values)
    table_flags.define(values)
    common.define_encoding(values)
    size_help = "the most in one text; default: 20,000"
    flags.DEFINE_integer("max_characters", 20_000, size_help, 1, 5_000_000, values)
    queue_help = "the most that are translated at once, while others wait; default: 128"
    flags.DEFINE_integer("max_requests", 128, queue_help, 1, 4096, values)
    common.define_fields(values, DecodeConfig, (*_SETTINGS, "raw"))
    memory_help = "use the run's training pairs as a memory, which lets clients read them"
    flags.DEFINE_string(
        "own_memory", None, f"{memory_help}; default: false (true or false)", values
    )
    return values
