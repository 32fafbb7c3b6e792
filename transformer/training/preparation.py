"""All that precedes training. Bad input is refused here, before anything is written."""

import dataclasses
import itertools
import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax

from transformer import models, testing
from transformer.config import SPEED_ONLY, TRAINING_ONLY, Config, seams
from transformer.data import sources
from transformer.data.examples import Dropped, Examples
from transformer.data.parallel import Parallel
from transformer.data.survey import Survey
from transformer.errors import InputError
from transformer.inference import doubts
from transformer.inference.loading import open_model
from transformer.interface import Tree
from transformer.models import adaptation, edits
from transformer.runtime import devices, files
from transformer.storage.runs import FILTERED, Run
from transformer.tokenizer import Tokenizer
from transformer.training import auto, corpus, distillation, optimizer, parts, vocabulary
from transformer.training.parts import Part, Tokenized

log = logging.getLogger(__name__)

# What may differ when a run is resumed. The corpus is compared by its text, not by its files.
_MAY_CHANGE = (
    *("train.steps", "train.minutes", "train.accumulation", "train.keep_checkpoints"),
    *("train.log_every", "train.validate_every", "train.checkpoint_every", "train.profile_steps"),
    *("train.cpu_devices", "train.validation_pairs", "train.patience", "train.narrow_products"),
    *("data.corpus", "data.corpora", "data.dir", "data.tfds", "data.train_", "data.valid_"),
    *(f"data.{name}" for name in sources.READING),
    *(f"model.{name}" for name in SPEED_ONLY),
    *("train.validation_length", "train.shard_weights", "data.teacher_sources", "decode."),
    *("train.ignore_edits", "data.check_alignment"),
)


@dataclasses.dataclass(frozen=True)
class Prepared:
    config: Config  # Resolved: `model.vocab_size` is the true size.
    tokenizer: Tokenizer
    text: Survey  # This and the next two are those of the first corpus.
    train: Examples
    valid: Examples
    start_params: Tree | None  # From `train.init_from`, unless the run is past its start.
    corpora: Sequence[Tokenized] = ()
    choices: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Of `train.auto`.
    edits: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Entries of run.json.

    def __post_init__(self) -> None:
        if not self.corpora:
            only = Tokenized(Part("", self.config.data, self.text), self.train, self.valid)
            object.__setattr__(self, "corpora", [only])

    @property
    def parts(self) -> list[Part]:
        return [one.part for one in self.corpora]

    @property
    def taught(self) -> distillation.Taught | None:
        return self.parts[0].taught

    @property
    def marking(self) -> Tokenizer:
        """The tokenizer with the first corpus's languages. All corpora are framed alike."""
        return vocabulary.marking(self.tokenizer, self.parts[0].data)


def prepare(config: Config, run: Run) -> Prepared:
    """Reads and tokenises the corpus, and checks that `run` is free or is this same run."""
    chooser, ignore_edits = auto.Chooser(config), config.train.ignore_edits
    given, replaced = config.given(), config.replaced
    if run.has_begun():
        seams.extensions(run.config().replace(decode=config.decode))  # Names any that it lacks.
        if not ignore_edits:
            run.check_same_code()
        config = chooser.recall(config, run.description().get("choices", {}))
        if config.data.add_characters is None:  # The run's vocabulary is settled.
            config = config.replace({"data.add_characters": run.config().data.add_characters})
    config = seams.resolved(config.replace({"train.auto": False}))
    start, tokenizer = None, None
    if config.train.init_from and not run.checkpoints.steps():
        start = open_model(config.train.init_from, ignore_edits=ignore_edits)
        config, tokenizer = _fine_tuning(config, start.config), start.tokenizer
        if start.tags and all(start.tags) and not (config.data.tag or config.data.corpora):
            raise InputError(
                f"Every source that {config.train.init_from} has seen had a tag. Set data.tag to "
                f"one of its own ({' '.join(start.tags)}), or to a new one."
            )
    if run.has_begun():
        tokenizer = run.tokenizer()
        if config.train.init_from:
            config = _fine_tuning(config, run.config())
        _check_same_config(_with_vocabulary(config, tokenizer), run)

    texts = parts.read(config, run if run.has_begun() else None)
    if run.has_begun():
        assert tokenizer is not None
        _check_same_corpus(texts, run)
    else:
        config = chooser.for_text(config, texts)
        tokenizer = tokenizer or vocabulary.learn(texts, config.data)
        tokenizer = vocabulary.extended(tokenizer, texts, config)
        _check_languages(config, texts, tokenizer)
        config = chooser.for_tokens(config, texts, tokenizer)
    new_tokens = range(start.tokenizer.vocab_size, tokenizer.vocab_size) if start else range(0)
    if new_tokens:
        config = config.replace({"model.vocab_size": max(config.model.vocab_size, new_tokens.stop)})
    config = _with_vocabulary(config, tokenizer)
    # Before any of the user's code has run, and perhaps changed what it holds.
    edited = {kind: edits.of(*own) for kind, own in edits.sections(config).items()}
    _check_fits(config)
    _check_frozen(config, new_tokens)
    _check_extensions(config, edited["edits"], run)
    corpora = []
    for part in texts:
        one, dropped = _tokenized(part, tokenizer, config)
        if not run.has_begun():
            corpus.check_dropped(part.text, dropped, part.data, "data.max_length" in replaced)
        corpora.append(one)
    if config.model.has_encoder and not given & {"decode.length_ratio", "decode.length_margin"}:
        limited = corpus.with_output_limit(config.decode, [one.train for one in corpora])
        config = config.replace(decode=limited)
    chooser.announce()
    params = start.params if start else None
    if new_tokens:
        params = vocabulary.grown(params, config.model, new_tokens)
    (_, train, valid), text = corpora[0], texts[0].text
    return Prepared(config, tokenizer, text, train, valid, params, corpora, chooser.choices, edited)


def record(prepared: Prepared, run: Run) -> None:
    """Writes what describes the run, and a built-in corpus's test set for the user to decode."""
    if not run.has_begun():
        texts = prepared.parts
        firsts = (itertools.islice(filter(all, p.text.training_pairs()), 10_000) for p in texts)
        run.create(
            parts.hashes(texts),
            prepared.tokenizer,
            training_text=doubts.profile(
                [pair[0] for pair in itertools.chain(*firsts)], prepared.tokenizer
            ),
            extensions=seams.origins(prepared.config),
            **prepared.edits,
            columns=_columns(texts),
            corpora=parts.described(texts),
            choices=prepared.choices,
        )
        if prepared.taught:
            prepared.taught.save(run)
        if test := prepared.text.splits.test:
            names = run.test_files(texts[0].data)
            for path, lines in zip(names, Parallel.of(test.pairs).sides, strict=True):
                files.write(path, "".join(line + "\n" for line in lines))
        if removed := [
            files.json_line(({"corpus": part.name} if part.name else {}) | row) + "\n"
            for part in texts
            for row in (part.text.filtered.listed if part.text.filtered else ())
        ]:
            files.write(run.directory / FILTERED, "".join(removed))
    elif prepared.config.train.ignore_edits or "edits" not in run.description():
        run.amend(**prepared.edits)
    run.save_config(prepared.config)


def _columns(texts: Sequence[Part]) -> dict[str, str]:
    """The names of those sides that are called alike in all corpora."""
    first, *others = (sources.column_names(p.data, p.text.splits.train) for p in texts)
    return {side: name for side, name in first.items() if all(o.get(side) == name for o in others)}


def _tokenized(part: Part, tokenizer: Tokenizer, config: Config) -> tuple[Tokenized, Dropped]:
    if part.name:
        tag = f"with the tag {part.data.tag}" if part.data.tag else "without a tag"
        log.info("Corpus %s, %s, is %.1f%% of what is drawn.", part.name, tag, 100 * part.share)
    data = part.data.replace(max_length=config.data.max_length) if part.name else config.data
    part = part._replace(data=data)
    marking = vocabulary.marking(tokenizer, data)
    train, valid, dropped = corpus.examples(part.text, marking, config.replace(data=data))
    return Tokenized(part, train, valid), dropped


def identity(prepared: Prepared, run: Run) -> dict[str, object]:
    """What all hosts of a run must agree on. Their paths to the same files may differ."""
    paths = (
        *("data.dir", "data.corpora", "data.train_", "data.valid_", "train.init_from"),
        "data.teacher",  # What it wrote is compared as the corpus.
    )
    values = prepared.config.values()
    return {name: value for name, value in values.items() if not name.startswith(paths)} | {
        "their corpus": [parts.hashes(prepared.parts), parts.described(prepared.parts)],
        "their edits of the formulas": prepared.edits,
        "their tokenizer": prepared.tokenizer.fingerprint,
        "the checkpoints that they see": run.checkpoints.steps(),
    }


def _fine_tuning(config: Config, origin: Config) -> Config:
    """`config` with the architecture of `origin`, and what else belongs to its vocabulary."""
    unused = origin.model.unused_fields()
    own = {name: getattr(config.model, name) for name in TRAINING_ONLY if name not in unused}
    sides = () if config.data.corpora else ("source_language", "target_language")
    return config.replace(
        {
            **{f"data.{x}": getattr(config.data, x) or getattr(origin.data, x) for x in sides},
            "model": origin.model.replace(own),
            "data.subwords": origin.data.subwords,
            "data.source_prefix": config.data.source_prefix or origin.data.source_prefix,
            "data.tag": config.data.tag or (None if config.data.corpora else origin.data.tag),
            "decode.banned_tokens": config.decode.banned_tokens or origin.decode.banned_tokens,
            "decode.other_end_tokens": config.decode.other_end_tokens
            or origin.decode.other_end_tokens,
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


def _check_languages(config: Config, texts: Sequence[Part], tokenizer: Tokenizer) -> None:
    if len({vocabulary.marking(tokenizer, part.data).special.start for part in texts}) > 1:
        raise InputError("This kind of mBART can be fine-tuned for one target_language at a time.")
    if config.train.both_directions and tokenizer.languages:
        raise InputError(
            "train.both_directions is not for a model with language codes. List both directions "
            "in data.corpora instead."
        )


def _check_fits(config: Config) -> None:
    """Refuses a model that cannot fit, before a system without swap kills the process for it."""
    # Bytes for a weight and its average, and unless it is frozen for its gradient and a moment.
    model, size = config.model, 8 if config.train.freeze or config.train.lora_rank else 16
    if config.train.shard_weights:  # Each device still needs one whole copy, to compute with.
        size = min(size, 4 + -(-size // jax.device_count()))

    def count(encoder_layers: int, decoder_layers: int) -> int:
        shallow = model.replace(encoder_layers=encoder_layers, decoder_layers=decoder_layers)
        if model.positions == "sinusoidal":  # They have no weights, but a large table.
            shallow = shallow.replace(max_length=2)
        return models.param_count(models.param_shapes(shallow))

    layers = model.encoder_layers + model.decoder_layers
    inner = max(4 * model.width, model.feed_forward_width, model.heads * model.depth)
    rows = 3 * model.vocab_size + 2 * model.max_length + 4 * model.relative_max_distance
    if size * model.width * (12 * inner * layers + rows) < devices.memory():
        return  # Even by a generous bound, which saves tracing the model.
    least = count(1, 1)  # Tracing all of a thousand layers would take minutes.
    weights = least + (model.encoder_layers - 1) * (count(2, 1) - least)
    weights += (model.decoder_layers - 1) * (count(1, 2) - least)
    if size * weights > devices.memory():
        raise InputError(
            f"The model has {weights:,} parameters. Training it takes at least "
            f"{size * weights / 2**30:,.0f} GiB, and a device here has "
            f"{devices.memory() / 2**30:,.0f}. Lower model.width, model.feed_forward_width or the "
            "number of layers. With several devices, try train.shard_weights=true."
        )


def _check_frozen(config: Config, new_tokens: range) -> None:
    """Refuses a pattern that matches nothing, and says how much is trained."""
    train = config.train
    if not (train.freeze or train.lora_rank):
        return
    shapes = models.param_shapes(config.model)
    own = adaptation.trainable(
        jax.eval_shape(lambda p: adaptation.with_lora(p, train), shapes), train
    )
    if new_tokens and "embeddings" in shapes and "embeddings" not in own:
        raise InputError(
            "The vocabulary has new tokens, but frozen embeddings could not learn them. Set "
            "train.unfreeze=embeddings."
        )
    counts = models.param_count(own), models.param_count(shapes)
    log.info("%s", "{:,} weights are trained. The model has {:,}.".format(*counts))


def _check_extensions(config: Config, edited: Collection[str], run: Run) -> None:
    """Tries out what the user has added or edited, so that no fault waits for the results."""
    if config.train.teacher_forcing < 1 and not hasattr(models.build(config.model), "own_inputs"):
        raise InputError("train.teacher_forcing below 1 needs a family with own_inputs.")
    if seams.extensions(config.optimizer):
        optimizer.check(config.optimizer)
    own = [f"{field}={config.values()[field]}" for field in seams.extensions(config.model)]
    if not (names := " and ".join(own + [f"the edit of {edits.spelled(edited)}"] * bool(edited))):
        return
    log.info("Checking the model with %s.", names)
    try:
        testing.check_model(config.model, quick=True)
    except AssertionError as error:
        # A run that was begun without this check can still be finished, if the user insists.
        if not (run.has_begun() and config.train.ignore_edits):
            way = " train.ignore_edits=true resumes the run all the same." * run.has_begun()
            raise InputError(f"{names}: {error}{way}") from None


def _check_same_config(config: Config, run: Run) -> None:
    stored = run.config().replace(decode=config.decode)
    there, here = seams.resolved(stored).values(), seams.resolved(config).values()
    differences = [
        f"{name} is {there[name]!r} there and {value!r} here"
        for name, value in here.items()
        if value != there[name] and not name.startswith(_MAY_CHANGE)
    ]
    if differences:
        more = f"; and {len(differences) - 3} more" if len(differences) > 3 else ""
        raise _another_run(run, "; ".join(differences[:3]) + more)


def _check_same_corpus(texts: Sequence[Part], run: Run) -> None:
    there, here = run.description().get("corpora", {}), parts.described(texts)
    if list(there) != list(here):
        lists = (", ".join(names) or "no list" for names in (there, here))
        raise _another_run(run, "its corpora are {} there and {} here".format(*lists))
    for name, values in here.items():
        for key in (key for key in values if there[name].get(key) != values[key]):
            old, new = there[name].get(key), values[key]
            raise _another_run(run, f"the {key} of {name} is {old!r} there and {new!r} here")
    for split, digest in parts.hashes(texts).items():
        if run.description()["corpus"][split] != digest:
            raise _another_run(run, f"its {split} corpus is a different text")


def _another_run(run: Run, difference: str) -> InputError:
    return InputError(
        f"{run.directory} holds another run: {difference}. "
        "To resume it, give the values and files that it has; or choose another --workdir."
    )
