"""The options for data, optimisation, training and decoding, and the config that holds them all."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from transformer.config.model import MOST_PIECES, ModelConfig
from transformer.config.schema import Section, option
from transformer.errors import InputError

MAX_SEED = 2**31 - 1
MAX_OUTPUT_TOKENS = 2**16
_WITHOUT_BEAMS = ("greedy", "sample", "exhaustive")


@dataclass(frozen=True)
class DataConfig(Section):
    """Where the text comes from, and how it becomes tokens."""

    path = "data."

    corpus: Literal["files", "synthetic", "multi30k", "multi30k_raw", "tfds"] = option(
        "files", "the built-in corpus to train on, unless you name files of your own"
    )
    dir: str | None = option(
        None, "the folder with the built-in corpus, which by default is downloaded to the cache"
    )
    tfds: str | None = option(None, "with corpus=tfds, a name such as wmt14_translate/de-en")
    train_source: str | None = option(None, "source sentences, one a line, plain or gzipped")
    train_target: str | None = option(None, "their translations, or a language model's text")
    valid_source: str | None = option(
        None, "source sentences for validation; without them, training pairs are held out"
    )
    valid_target: str | None = option(None, "their translations, or a language model's text")
    train_table: str | None = option(
        None, "instead of two files, one table: TSV, CSV, JSON, JSON Lines, Parquet, TMX or xlsx"
    )
    valid_table: str | None = option(None, "a table of validation pairs")
    source_column: str | None = option(
        None, "the table's column with the sources, by name or by number from 1"
    )
    target_column: str | None = option(
        None, "the table's column with the targets, by name or by number from 1"
    )
    header: bool | None = option(
        None, "whether a table has a row of column names; by default this is told from the table"
    )
    delimiter: Literal["auto", "tab", "comma", "semicolon", "pipe", "none"] = option(
        "auto", "what separates a table's cells; none reads whole lines though they look like rows"
    )
    encoding: str | None = option(
        None, "the encoding of files that are not Unicode, such as cp1252 or cp949"
    )
    held_out: int = option(
        1000, "how many pairs to hold out for validation, up to a tenth of the corpus", at_least=1
    )
    source_prefix: str = option("", "text put before every source, such as a T5 task")
    max_length: int = option(256, "pairs with more tokens on a side are dropped", at_least=2)
    vocab_size: int = option(
        8000, "most pieces that the tokenizer learns", at_least=4, at_most=MOST_PIECES
    )
    subwords: Literal["bpe", "unigram"] = option("bpe", "SentencePiece's algorithm")
    bleu_tokenize: Literal["13a", "none", "intl", "zh", "char"] = option(
        "13a", "sacreBLEU's tokenizer; none for text that is already tokenised"
    )
    quotes: bool | None = option(
        None,
        "whether quotes in a TSV or CSV file enclose cells (true) or are text (false); by default "
        "this is told from the file",
    )
    sheet: str | None = option(None, "the name of the sheet to read, if a workbook has several")
    corpora: str | None = option(
        None, "a TOML file that lists several corpora, each with its files, weight and tag"
    )
    temperature: float = option(
        1.0,
        "each of several corpora is drawn from in proportion to weight * pairs^(1 / temperature), "
        "so a higher one favours the small corpora",
        at_least=0.1,
    )
    tag: str | None = option(None, "one reserved token, such as <2de>, put before every source")
    filter: bool = option(
        False,
        "remove duplicates, untranslated copies, and pairs whose lengths do not match, unless they "
        "are a part of the task",
    )
    max_length_ratio: float = option(
        2.5, "the filter removes a pair if a side is so many times as long as is usual", above=1
    )
    subword_sampling: float = option(
        0.0,
        "the chance that a token of a training pair is split in two smaller ones, anew each time",
        at_least=0,
        at_most=0.9,
    )
    add_characters: bool | None = option(
        None,
        "in fine-tuning, give the vocabulary the characters that it lacks or changes; by default "
        "it gets them unless the embeddings are frozen",
    )
    source_language: str | None = option(
        None, "in fine-tuning a model such as NLLB, its code of the sources' language"
    )
    target_language: str | None = option(None, "and its code of the targets' language")
    add_languages: bool = option(False, "give the model those of these codes that it lacks")
    teacher: tuple[str, ...] = option(
        (), "train on this model's translations of the sources; several models are an ensemble"
    )
    teacher_sources: tuple[str, ...] = option(
        (), "files with further source sentences for the teacher to translate"
    )
    teacher_prefix: str | None = option(
        None, "text put before each source for the teacher alone, such as a T5 task"
    )
    teacher_options: tuple[str, ...] = option(
        (), "the teacher's decoding options, such as beam_size=5,target_language=deu_Latn"
    )
    most_dropped: float = option(
        0.1, "the largest share of a corpus that may be left out as unusable", at_least=0, at_most=1
    )
    check_alignment: bool = option(True, "refuse a corpus whose two sides have slipped apart")

    def check(self) -> None:
        if self.tag is not None and (self.tag.split() != [self.tag] or not self.tag.isprintable()):
            raise InputError(f"A tag is one word, such as <2de>, and not {self.tag!r}.")
        for name in ("teacher_sources", "teacher_prefix", "teacher_options"):
            if getattr(self, name) and not self.teacher:
                raise InputError(f"data.{name} needs a data.teacher.")
        if self.teacher and self.corpora:
            raise InputError("data.teacher translates one corpus, so it excludes data.corpora.")

    @property
    def prefix(self) -> str:
        """All that is put before a source."""
        return f"{self.tag} {self.source_prefix}" if self.tag else self.source_prefix


@dataclass(frozen=True)
class OptimizerConfig(Section):
    """The update rule and its schedule."""

    path = "optimizer."

    name: Literal["adam", "muon"] | str = option(
        "adam", "muon orthogonalises the updates of the blocks' matrices, with Adam for the rest"
    )
    learning_rate: float = option(7e-4, "the peak rate, at the end of the warm-up", above=0)
    schedule: Literal["inverse_sqrt", "linear"] = option(
        "inverse_sqrt", "the paper's decay, or a straight line to zero at the end of the budget"
    )
    warmup_steps: int = option(4000, "steps of linear warm-up", at_least=1)
    beta1: float = option(0.9, "decay of the gradient's mean", at_least=0, below=1)
    beta2: float = option(0.98, "decay of Adam's second moment", at_least=0, below=1)
    epsilon: float = option(1e-9, "Adam's epsilon", above=0)
    weight_decay: float = option(
        0.0, "the weight decay of matrices, apart from the gradient as in AdamW", at_least=0
    )
    clip_norm: float | None = option(
        1.0, "gradients with a larger global norm are scaled down to it", above=0
    )


@dataclass(frozen=True)
class TrainConfig(Section):
    """The budget and the rhythm of a run."""

    path = "train."

    steps: int | None = option(100_000, "training ends after so many updates", at_least=1)
    minutes: float | None = option(
        None, "training ends after so many minutes, counted over all restarts", above=0
    )
    batch_tokens: int = option(
        4096, "target tokens in one update, over all devices", at_least=1, at_most=2**24
    )
    accumulation: int = option(
        1, "compute each update in this many slices", at_least=1, at_most=2**14
    )
    cpu_devices: int = option(
        1,
        "split a CPU into up to so many devices, one for each core, which speeds up small models",
        at_least=1,
    )
    label_smoothing: float = option(
        0.1,
        "the share of each label's probability that is spread over the vocabulary",
        at_least=0,
        below=1,
    )
    dropout_warmup_steps: int = option(
        0, "all dropout rates rise from 0 over so many steps", at_least=0
    )
    teacher_forcing: float = option(
        1.0,
        "share of decoder inputs that are gold at the end of training; the rest are the model's "
        "own choices",
        at_least=0,
        at_most=1,
    )
    teacher_forcing_schedule: Literal["linear", "sigmoid", "constant"] = option(
        "linear", "how that share falls from 1 over the budget"
    )
    average_decay: float = option(
        0.999,
        "the decay of the weights' moving average, where 0 turns averaging off",
        at_least=0,
        below=1,
    )
    seed: int = option(
        0,
        "the seed of the initial weights, the order of the data and dropout",
        at_least=0,
        at_most=MAX_SEED,
    )
    init_from: str | None = option(None, "fine-tune this run, checkpoint folder or Hub model")
    log_every: int = option(50, "steps between log rows", at_least=1)
    validate_every: int = option(1000, "steps between validations", at_least=1)
    checkpoint_every: int = option(1000, "steps between checkpoints", at_least=1)
    keep_checkpoints: int = option(2, "newest checkpoints to keep", at_least=1)
    profile_steps: int = option(0, "trace so many steps, after the first 4, for XProf", at_least=0)
    validation_pairs: int | None = option(
        None, "validate on at most so many pairs, evenly spread; by default on all", at_least=1
    )
    loss: Literal["cross_entropy"] | str = option("cross_entropy", "the loss that is minimised")

    auto: bool = option(
        False, "choose the fields that you have not set from the corpus, the budget and the device"
    )
    metric: Literal["bleu", "chrf", "loss"] = option(
        "bleu", "the validation figure that decides which weights are the best"
    )
    patience: int | None = option(
        None, "training ends after so many validations in a row without a new best", at_least=1
    )
    both_directions: float = option(
        0.0,
        "in this first share of the budget, half of the pairs are trained from target to source",
        at_least=0,
        at_most=1,
    )
    consistency: float = option(
        0.0,
        "the weight of R-Drop's loss, which makes two passes with different dropout agree",
        at_least=0,
    )
    consistency_start: float = option(
        0.0, "the share of the budget after which that loss is added", at_least=0, below=1
    )
    narrow_products: bool = option(
        False, "on a CPU with bfloat16 instructions, round the factors of products to that type"
    )
    freeze: tuple[str, ...] = option(
        (), "patterns for the names of weights that are not trained, such as encoder or *.bias"
    )
    unfreeze: tuple[str, ...] = option(
        (), "patterns for weights that are trained in spite of freeze or lora_rank"
    )
    lora_rank: int = option(
        0,
        "freeze all weights, and train a change of this rank to each matrix; 0 turns LoRA off",
        at_least=0,
        at_most=4096,
    )
    lora_alpha: float = option(16.0, "LoRA's change is multiplied by lora_alpha / rank", above=0)
    lora_targets: tuple[str, ...] = option(
        (), "patterns for the matrices that LoRA changes, by default all but the embeddings"
    )
    validation_length: int | None = option(
        None,
        "validation reads and writes at most so many tokens of a line, which saves compiling",
        at_least=16,
    )
    shard_weights: bool = option(
        False, "divide the weights, their average and the optimiser's state among the devices"
    )
    ignore_edits: bool = option(
        False, "resume, fine-tune or learn from a run that was trained with other formulas"
    )

    def check(self) -> None:
        if self.consistency and self.loss != "cross_entropy":
            raise InputError("train.consistency is a loss of its own, so it excludes train.loss.")
        if self.lora_rank and not self.init_from:
            raise InputError("train.lora_rank adapts a trained model: name one in train.init_from.")
        if self.lora_targets and not self.lora_rank:
            raise InputError("train.lora_targets needs a train.lora_rank.")
        if self.unfreeze and not (self.freeze or self.lora_rank):
            raise InputError("train.unfreeze needs train.freeze or train.lora_rank.")
        if self.steps is None and self.minutes is None:
            raise InputError("Training needs a budget: set train.steps or train.minutes.")
        if self.teacher_forcing == 1 and self.teacher_forcing_schedule != "linear":
            raise InputError(
                "train.teacher_forcing_schedule needs a train.teacher_forcing below 1."
            )


@dataclass(frozen=True)
class DecodeConfig(Section):
    """How output is searched for. Lengths are in generated tokens, the end token included."""

    path = "decode."
    # The fields that shape what the model reads, and so count in scoring too.
    OF_INPUT = ("tag", "source_language", "target_language", "chat", "system_prompt")

    search: Literal["beam", "greedy", "sample", "exhaustive", "mbr"] | str = option(
        "beam", "how the output is searched for"
    )
    beam_size: int = option(4, "hypotheses kept at each step", at_least=1, at_most=1024)
    n_best: int = option(1, "hypotheses, or samples, given for each line", at_least=1, at_most=1024)
    max_length: int | None = option(
        None,
        "the most output tokens, by default length_ratio * source tokens + length_margin",
        at_least=1,
        at_most=MAX_OUTPUT_TOKENS,
    )
    length_ratio: float = option(
        2.0,
        "without max_length, the output tokens that are allowed for each source token; unless it "
        "is set, training raises it and length_margin to suit the corpus",
        at_least=0,
        at_most=1024,
    )
    length_margin: int = option(
        16, "without max_length, the output tokens that are allowed on top of those", at_least=1
    )
    length_penalty: float = option(
        1.0, "a score is divided by its length to this power, so more favours longer outputs"
    )
    length_form: Literal["power", "gnmt"] = option(
        "power", "whether that length is the n tokens (power) or (5 + n) / 6 (gnmt)"
    )
    stop: Literal["full", "heuristic", "exact"] = option(
        "heuristic",
        "when a beam search with beam_size finished hypotheses ends: at once (full), when no live "
        "one is better now (heuristic), or when none can ever be (exact)",
    )
    search_budget: int = option(
        50_000, "exhaustive search: prefixes to extend for a line before giving up", at_least=1
    )

    temperature: float = option(1.0, "sampling divides the logits by it", above=0)
    top_k: int = option(
        0, "sample from so many of the likeliest tokens, where 0 means all", at_least=0
    )
    top_p: float = option(
        1.0, "sample from the fewest tokens whose probabilities add up to this", above=0, at_most=1
    )
    seed: int = option(0, "the random seed of sampling", at_least=0, at_most=MAX_SEED)

    min_length: int = option(
        0,
        "the fewest tokens that an output has before its end token",
        at_least=0,
        at_most=MAX_OUTPUT_TOKENS,
    )
    no_repeat_ngram: int = option(
        0, "no run of so many tokens may occur twice, where 0 allows any", at_least=0, at_most=64
    )
    repetition_penalty: float = option(1.0, "above 1 discourages tokens already used", above=0)
    forced_first_token: int | None = option(
        None, "the id of a token that must open the output", at_least=0
    )
    forced_last_token: int | None = option(
        None, "the id of the token that is forced at the length limit", at_least=0
    )
    banned_tokens: tuple[int, ...] = option((), "the ids of tokens that are never generated")
    renormalize: bool = option(
        False, "in beam search, make the probabilities add up to 1 again after these rules"
    )

    long_lines: Literal["cut", "split", "fail"] = option(
        "split", "what is done with a line that has more tokens than the model takes"
    )
    shortlist: str | None = option(
        None,
        "a text in the target language, to which the vocabulary is narrowed; faster but inexact",
    )
    batch_size: int | None = option(
        None,
        "the most lines in one batch on a device, by default as suits the device and the beam",
        at_least=1,
        at_most=4096,
    )
    keep_special_tokens: bool = option(
        False, "write tokens such as <extra_id_0> and <unk> in the output, and do not drop them"
    )
    sentences: bool = option(
        False, "split each line into sentences, translate them one by one, and join the results"
    )
    source_language: str | None = option(
        None,
        "the input's language, such as de; its abbreviations guide the split into sentences, and a "
        "model such as NLLB needs one of its own codes",
    )
    rule: str | None = option(None, "a rule of your own that changes each next token's scores")
    tag: str | None = option(None, "for a model that was trained with tags, the one to use")
    target_language: str | None = option(
        None, "for a model such as NLLB, its code of the language to write"
    )
    epsilon_cutoff: float | None = option(
        None,
        "sample only tokens of at least this probability; by default 0.02 for mbr, and else any",
        at_least=0,
        below=1,
    )
    mbr_over: Literal["samples", "beams"] = option("samples", "the candidates that mbr compares")
    mbr_samples: int = option(32, "how many samples mbr draws", at_least=1, at_most=1024)
    chat: bool | None = option(
        False,
        "put each line into the model's chat template, as a user's message; a published model that "
        "has one needs this to be given",
    )
    system_prompt: str | None = option(None, "with chat, the system's message before each line")
    dtype: Literal["auto", "float32", "bfloat16", "int8"] = option(
        "auto",
        "the type of the factors of products; auto is model.dtype, which is float32 on a CPU and "
        "bfloat16 on an accelerator",
    )
    other_end_tokens: tuple[int, ...] = option((), "the ids of tokens that also end an output")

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


@dataclass(frozen=True)
class Config(Section):
    """A whole run. A config file is a Python file whose `get_config()` returns one."""

    model: ModelConfig = field(default_factory=ModelConfig)
    data: DataConfig = field(default_factory=DataConfig)
    optimizer: OptimizerConfig = field(default_factory=OptimizerConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    decode: DecodeConfig = field(default_factory=DecodeConfig)

    replaced: ClassVar[frozenset[str]] = frozenset()  # The names that `replace` was given.

    def replace(self, changes: Mapping[str, Any] | None = None, /, **fields: Any) -> Self:
        result = super().replace(changes, **fields)
        object.__setattr__(result, "replaced", self.replaced.union(changes or (), fields))
        return result

    def given(self) -> set[str]:
        """The fields that someone has set: by `replace`, or to another value than the default."""
        defaults = Config().values()
        values = self.values().items()
        return {n for n, value in values if n in self.replaced or value != defaults[n]}
