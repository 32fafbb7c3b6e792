"""A published model's chat template. It runs in Jinja's sandbox, which reaches no file or code."""

import datetime
import functools
import json
from typing import Any, NoReturn

from transformer.errors import InputError
from transformer.tokenizer.base import Tokenizer
from transformer.tokenizer.published import CHAT_TEMPLATE


def template(tokenizer: Tokenizer) -> str | None:
    if CHAT_TEMPLATE in tokenizer.contents:
        return tokenizer.contents[CHAT_TEMPLATE].decode()
    found = tokenizer.settings.get("chat_template")
    if isinstance(found, list):  # Several, by name.
        return next((one["template"] for one in found if one.get("name") == "default"), None)
    return found


def prompt(tokenizer: Tokenizer, message: str, system: str | None) -> str:
    """The text of a chat up to where the model's answer begins."""
    messages = [{"role": "system", "content": system}] * (system is not None)
    more = tokenizer.settings.get("extra_special_tokens")
    tokens = {
        name: value.get("content") if isinstance(value, dict) else value
        for name, value in {
            **tokenizer.settings,
            **(more if isinstance(more, dict) else {}),
        }.items()
        if name.endswith("_token") and isinstance(value, str | dict)
    }
    try:
        return str(
            _compiled(template(tokenizer)).render(
                messages=[*messages, {"role": "user", "content": message}],
                add_generation_prompt=True,
                tools=None,
                documents=None,
                **tokens,
            )
        )
    except Exception as error:  # A template can raise whatever Python's operators do.
        raise InputError(f"The model's chat template fails: {error}") from None


@functools.lru_cache(maxsize=4)
def _compiled(source: str) -> Any:
    """With the settings and the functions that templates expect from transformers."""
    from jinja2 import ext, nodes, sandbox

    class Generation(ext.Extension):
        """`{% generation %}` marks the model's turns for training, and changes no text."""

        tags = {"generation"}  # noqa: RUF012

        def parse(self, parser: Any) -> nodes.Node:
            parser.stream.skip()
            return nodes.Scope(parser.parse_statements(("name:endgeneration",), True))

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    # Jinja's own filter escapes characters for HTML.
    environment.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    functions = {"raise_exception": refuse, "strftime_now": datetime.datetime.now().strftime}
    return environment.from_string(source, functions)
