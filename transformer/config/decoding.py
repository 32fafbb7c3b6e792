"""The options for decoding. All of them may change when a run is resumed."""

from dataclasses import dataclass
from typing import Literal

from transformer.config.schema import Is, Section, option
from transformer.config.seams import Seam
from transformer.config.training import MAX_SEED
from transformer.errors import InputError

MAX_OUTPUT_TOKENS = 2**16
_WITHOUT_BEAMS = ("greedy", "sample", "exhaustive")


@dataclass(frozen=True)
class DecodeConfig(Section):
    """How output is searched for. Lengths are in generated tokens, the end token included."""

    path = "decode."

    search: Literal["beam", "greedy", "sample", "exhaustive", "mbr"] | str = option(
        "beam",
        "how the output is searched for",
        Is.COMMON,
        seam=Seam("transformer.search.strategies.SEARCHES", 2),
    )
    beam_size: int = option(
        4, "hypotheses kept at each step", Is.COMMON, searches=("beam",), at_least=1, at_most=1024
    )
    n_best: int = option(
        1, "hypotheses, or samples, given for each line", Is.COMMON, at_least=1, at_most=1024
    )
    length_penalty: float = option(
        1.0,
        "a score is divided by its length to this power, so more favours longer outputs",
        Is.COMMON,
    )
    length_form: Literal["power", "gnmt"] = option(
        "power", "whether that length is the n tokens (power) or (5 + n) / 6 (gnmt)"
    )
    stop: Literal["full", "heuristic", "exact"] = option(
        "heuristic",
        "when a beam search with beam_size finished hypotheses ends: at once (full), when no live "
        "one is better now (heuristic), or when none can ever be (exact)",
        searches=("beam",),
    )
    search_budget: int = option(
        50_000,
        "exhaustive search: prefixes to extend for a line before giving up",
        searches=("exhaustive",),
        at_least=1,
    )
    mbr_over: Literal["samples", "beams"] = option(
        "samples", "the candidates that mbr compares", Is.ON_HOST
    )
    mbr_samples: int = option(
        32, "how many samples mbr draws", Is.ON_HOST, at_least=1, at_most=1024
    )

    temperature: float = option(1.0, "sampling divides the logits by it", Is.COMMON, above=0)
    top_k: int = option(
        0, "sample from so many of the likeliest tokens, where 0 means all", at_least=0
    )
    top_p: float = option(
        1.0,
        "sample from the fewest tokens whose probabilities add up to this",
        Is.COMMON,
        above=0,
        at_most=1,
    )
    epsilon_cutoff: float | None = option(
        None,
        "sample only tokens of at least this probability; by default 0.02 for mbr, and else any",
        at_least=0,
        below=1,
    )
    seed: int = option(
        0, "the random seed of sampling", searches=("sample",), at_least=0, at_most=MAX_SEED
    )

    max_length: int | None = option(
        None,
        "the most output tokens, by default length_ratio * source tokens + length_margin",
        Is.COMMON | Is.ON_HOST,
        at_least=1,
        at_most=MAX_OUTPUT_TOKENS,
    )
    length_ratio: float = option(
        2.0,
        "without max_length, the output tokens that are allowed for each source token; unless it "
        "is set, training raises it and length_margin to suit the corpus",
        Is.ON_HOST,
        at_least=0,
        at_most=1024,
    )
    length_margin: int = option(
        16,
        "without max_length, the output tokens that are allowed on top of those",
        Is.ON_HOST,
        at_least=1,
    )
    min_length: int = option(
        0,
        "the fewest tokens that an output has before its end token",
        at_least=0,
        at_most=MAX_OUTPUT_TOKENS,
    )
    no_repeat_ngram: int = option(
        0,
        "no run of so many tokens may occur twice, where 0 allows any",
        Is.COMMON,
        at_least=0,
        at_most=64,
    )
    repetition_penalty: float = option(1.0, "above 1 discourages tokens already used", above=0)
    forced_first_token: int | None = option(
        None, "the id of a token that must open the output", at_least=0
    )
    forced_last_token: int | None = option(
        None, "the id of the token that is forced at the length limit", at_least=0
    )
    banned_tokens: tuple[int, ...] = option((), "the ids of tokens that are never generated")
    other_end_tokens: tuple[int, ...] = option((), "the ids of tokens that also end an output")
    rule: str | None = option(
        None,
        "a rule of your own that changes each next token's scores",
        seam=Seam("transformer.search.rules.RULES", 3),
    )
    renormalize: bool = option(
        False,
        "in beam search, make the probabilities add up to 1 again after these rules",
        searches=("beam",),
    )

    sentences: bool = option(
        False,
        "split each line into sentences, translate them one by one, and join the results",
        Is.COMMON | Is.ON_HOST,
    )
    long_lines: Literal["cut", "split", "fail"] = option(
        "split", "what is done with a line that has more tokens than the model takes", Is.ON_HOST
    )
    tag: str | None = option(
        None,
        "for a model that was trained with tags, the one to use",
        Is.COMMON | Is.OF_INPUT | Is.ON_HOST,
    )
    source_language: str | None = option(
        None,
        "the input's language, such as de; its abbreviations guide the split into sentences, and a "
        "model such as NLLB needs one of its own codes",
        Is.COMMON | Is.OF_INPUT | Is.ON_HOST,
    )
    target_language: str | None = option(
        None,
        "for a model such as NLLB, its code of the language to write",
        Is.COMMON | Is.OF_INPUT | Is.ON_HOST,
    )
    chat: bool | None = option(
        False,
        "put each line into the model's chat template, as a user's message; a published model that "
        "has one needs this to be given",
        Is.OF_INPUT | Is.ON_HOST,
    )
    system_prompt: str | None = option(
        None, "with chat, the system's message before each line", Is.OF_INPUT | Is.ON_HOST
    )
    keep_special_tokens: bool = option(
        False,
        "write tokens such as <extra_id_0> and <unk> in the output, and do not drop them",
        Is.ON_HOST,
    )

    dtype: Literal["auto", "float32", "bfloat16", "int8"] = option(
        "auto",
        "the type of the factors of products; auto is model.dtype, which is float32 on a CPU and "
        "bfloat16 on an accelerator",
        Is.COMMON,
    )
    batch_size: int | None = option(
        None,
        "the most lines in one batch on a device, by default as suits the device and the beam",
        Is.ON_HOST,
        at_least=1,
        at_most=4096,
    )
    shortlist: str | None = option(
        None,
        "a text in the target language, to which the vocabulary is narrowed; faster but inexact",
        Is.ON_HOST,
    )

    def check(self) -> None:
        if self.system_prompt is not None and not self.chat:
            raise InputError("system_prompt needs chat.")
        if self.search == "mbr" and self.mbr_over == "samples":
            if self.n_best > self.mbr_samples:
                raise InputError(
                    f"n_best ({self.n_best}) cannot exceed mbr_samples ({self.mbr_samples})."
                )
        elif self.search not in _WITHOUT_BEAMS and self.n_best > self.beam_size:
            raise InputError(f"n_best ({self.n_best}) cannot exceed beam_size ({self.beam_size}).")
        if self.search in ("greedy", "exhaustive") and self.n_best > 1:
            raise InputError(
                f"n_best needs a beam_size, or sampling: {self.search} search finds one output."
            )
        if self.search == "exhaustive" and self.dtype in ("bfloat16", "int8"):
            raise InputError(f"Exhaustive search is exact, so it takes no dtype={self.dtype}.")
        if self.search == "exhaustive" and self.rule:
            raise InputError("Exhaustive search takes no rule, since a rule may raise a score.")

    @property
    def hypotheses(self) -> int:
        """How many grow side by side for each line."""
        return self.n_best if self.search in _WITHOUT_BEAMS else self.beam_size

    def check_tokens(self, vocab_size: int) -> None:
        for name in (
            "forced_first_token",
            "forced_last_token",
            "banned_tokens",
            "other_end_tokens",
        ):
            value = getattr(self, name)
            for token in value if isinstance(value, tuple) else [value or 0]:
                if not 0 <= token < vocab_size:
                    raise InputError(
                        f"decode.{name}: there is no token {token} in a vocabulary of {vocab_size}."
                    )
