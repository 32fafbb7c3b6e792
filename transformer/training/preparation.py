"""All that precedes training. Bad input is refused here, before anything is written."""

import dataclasses
import logging

from transformer import files
from transformer.config import TRAINING_ONLY, Config
from transformer.data import sources
from transformer.data.examples import Examples, tokenize
from transformer.data.parallel import Corpus, Parallel
from transformer.errors import InputError
from transformer.interface import Tree
from transformer.layers import attention
from transformer.loading import open_model
from transformer.runs import Run
from transformer.tokenizer import SentencePieceTokenizer, Tokenizer

log = logging.getLogger(__name__)

# What may differ when a run is resumed. The corpus is compared by content, not by its paths.
_MAY_CHANGE = (
    *("train.steps", "train.minutes", "train.accumulation", "train.keep_checkpoints"),
    *("train.log_every", "train.validate_every", "train.checkpoint_every"),
    *("data.corpus", "data.dir", "data.train_", "data.valid_", "model.dtype", "decode."),
)


@dataclasses.dataclass(frozen=True)
class Prepared:
    config: Config  # Resolved: `model.vocab_size` is the true size.
    tokenizer: Tokenizer
    corpus: Corpus
    train: Examples
    valid: Examples
    start_params: Tree | None  # From `train.init_from`, unless the run is past its start.


def prepare(config: Config, run: Run) -> Prepared:
    """Reads and tokenises the corpus, and checks that `run` is free or is this same run."""
    run.check_usable()
    attention.variant(config.model.attention)
    start, tokenizer = None, None
    if config.train.init_from and not run.checkpoints.steps():
        start = open_model(config.train.init_from)
        config, tokenizer = _fine_tuning(config, start.config), start.tokenizer
    if run.is_recorded():
        tokenizer = run.tokenizer()
        if config.train.init_from and start is None:
            config = _fine_tuning(config, run.config())
        _check_same_config(_with_vocabulary(config, tokenizer), run)

    corpus = sources.load(config.data, with_sources=config.model.has_encoder)
    if run.exists():
        _check_same_corpus(corpus, run)
    if tokenizer is None:
        lines = [line for side in corpus.train.sides for line in side]
        tokenizer = SentencePieceTokenizer.train(
            lines, config.data.vocab_size, config.data.subwords
        )
    config = _with_vocabulary(config, tokenizer)
    train = _examples("Training", corpus.train, tokenizer, config)
    valid = _examples("Validation", corpus.valid, tokenizer, config)
    return Prepared(config, tokenizer, corpus, train, valid, start.params if start else None)


def record(prepared: Prepared, run: Run) -> None:
    """Writes what describes the run, and a built-in corpus's test set for the user to decode."""
    if not run.is_recorded():
        run.create(_hashes(prepared.corpus))
        prepared.tokenizer.save(run.directory / "tokenizer")
        if test := prepared.corpus.test:
            for name, lines in zip(("test.en", "test.de"), test.sides, strict=True):
                files.write(run.directory / name, "".join(line + "\n" for line in lines))
    run.save_config(prepared.config)


def _fine_tuning(config: Config, origin: Config) -> Config:
    """`config` with the architecture of `origin`, and what else belongs to its vocabulary."""
    unused = origin.model.unused_fields()
    own = {name: getattr(config.model, name) for name in TRAINING_ONLY if name not in unused}
    return config.replace(
        {
            "model": origin.model.replace(own),
            "data.subwords": origin.data.subwords,
            "data.source_prefix": config.data.source_prefix or origin.data.source_prefix,
            "decode.banned_tokens": config.decode.banned_tokens or origin.decode.banned_tokens,
        }
    )


def _with_vocabulary(config: Config, tokenizer: Tokenizer) -> Config:
    size = config.model.vocab_size or tokenizer.vocab_size
    # A published tokenizer may have spare tokens that its model lacks, as BART's <mask>.
    if size < tokenizer.vocab_size and not config.train.init_from:
        raise InputError(
            f"model.vocab_size ({size}) is less than the tokenizer's {tokenizer.vocab_size} "
            "pieces. To learn fewer, set data.vocab_size instead."
        )
    config.decode.check_tokens(size)
    return config.replace({"model.vocab_size": size})


def _examples(name: str, pairs: Parallel, tokenizer: Tokenizer, config: Config) -> Examples:
    longest = min(config.data.max_length, config.model.max_length)
    examples, dropped = tokenize(pairs, tokenizer, longest, config.data.source_prefix)
    unit = "pairs" if config.model.has_encoder else "lines"
    drops = f"dropped {dropped.empty:,} empty and {dropped.too_long:,} over {longest} tokens"
    if not examples:
        raise InputError(f"{name} has no {unit} left: {drops} (data.max_length).")
    tokens = examples.lengths[:, -1].sum()
    log.info("%s", f"{name}: {len(examples):,} {unit}, {tokens:,} target tokens; {drops}.")
    return examples


def _hashes(corpus: Corpus) -> dict[str, str]:
    return {"training": corpus.train.fingerprint(), "validation": corpus.valid.fingerprint()}


def _check_same_config(config: Config, run: Run) -> None:
    there, here = run.config().values(), config.values()
    differences = [
        f"{name} is {there[name]!r} there and {value!r} here"
        for name, value in here.items()
        if value != there[name] and not name.startswith(_MAY_CHANGE)
    ]
    if differences:
        more = f"; and {len(differences) - 3} more" if len(differences) > 3 else ""
        raise _another_run(run, "; ".join(differences[:3]) + more)


def _check_same_corpus(corpus: Corpus, run: Run) -> None:
    for split, digest in _hashes(corpus).items():
        if run.description()["corpus"][split] != digest:
            raise _another_run(run, f"its {split} corpus is a different text")


def _another_run(run: Run, difference: str) -> InputError:
    return InputError(
        f"{run.directory} holds another run: {difference}. "
        "Repeat its command to resume it, or choose another --workdir."
    )
