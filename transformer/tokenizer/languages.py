"""How multilingual models are told their languages: by one token on each side."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from transformer.errors import InputError, suggestion

FAMILY = "language_family"  # Our key in tokenizer_config.json, where tokenizer_class cannot say it.
GENERIC = "PreTrainedTokenizerFast"  # The class that applies a tokenizer.json as it is.


class Layout(NamedTuple):
    form: str  # What a code looks like.
    example: str
    spelling: str = "{}"  # Of its token.
    after_source: bool = False  # The source's token follows the end token, and does not lead.
    target_starts: bool = False  # The target's is the decoder's start token, and not its first.

    def code(self, piece: str) -> str | None:
        found = re.fullmatch(self.spelling.format(f"({self.form})"), piece)
        return found[1] if found else None


_MBART = Layout("[a-z]{2,3}_[A-Z]{2}", "hsb_DE")
LAYOUTS = {  # By the class of the tokenizer in transformers.
    "NllbTokenizer": Layout("[a-z]{3}_[A-Z][a-z]{3}", "hsb_Latn"),
    "M2M100Tokenizer": Layout("[a-z]{2,3}", "hsb", "__{}__"),
    "MBart50Tokenizer": _MBART,
    "MBartTokenizer": _MBART._replace(after_source=True, target_starts=True),
}


def family(settings: Mapping[str, Any]) -> str:
    """From a tokenizer_config.json."""
    return str(settings.get(FAMILY) or settings.get("tokenizer_class")).removesuffix("Fast")


def layout(settings: Mapping[str, Any]) -> Layout | None:
    found = LAYOUTS.get(family(settings))
    return (
        found._replace(after_source=True) if found and settings.get("legacy_behaviour") else found
    )


def token_of(code: str | None, languages: Mapping[str, int], option: str) -> int:
    if code is not None and code in languages:
        return languages[code]
    fault = f"This model needs {option}."
    if code is not None:
        near = [known for known in languages if known.lower().startswith(code.lower())]
        hint = f" Did you mean {' or '.join(near[:4])}?" if near else suggestion(code, languages)
        fault = f"{option} is {code!r}, which the model does not know.{hint}"
        fault += " To teach it a new one, set data.add_languages=true." * option.startswith("data.")
    raise InputError(f"{fault} Its codes are: {' '.join(sorted(languages))}")


def after_extension(settings: Mapping[str, Any], codes: list[str]) -> dict[str, Any]:
    """A tokenizer_config.json for a vocabulary with new tokens.

    In transformers, only NLLB's class can take them. The others have their lists built in.
    """
    listings = ("additional_special_tokens", "extra_special_tokens")
    result = {key: value for key, value in settings.items() if key not in listings}
    if family(settings) == "NllbTokenizer":
        return result | {"additional_special_tokens": codes}
    return result | {FAMILY: family(settings), "tokenizer_class": GENERIC}
