"""All that precedes training. Bad input is refused here, before anything is written."""

import dataclasses
import itertools
import logging

from transformer import models, testing
from transformer.config import SPEED_ONLY, TRAINING_ONLY, Config, ModelConfig, seams
from transformer.data import sources
from transformer.data.examples import Examples
from transformer.data.parallel import Fingerprint, Parallel
from transformer.data.survey import Survey, survey
from transformer.errors import InputError
from transformer.inference import doubts
from transformer.inference.loading import open_model
from transformer.interface import Tree
from transformer.runtime import devices, files
from transformer.storage.runs import Run
from transformer.tokenizer import Tokenizer
from transformer.training import corpus, optimizer

log = logging.getLogger(__name__)

# What may differ when a run is resumed. The corpus is compared by its text, not by its files.
_MAY_CHANGE = (
    *("train.steps", "train.minutes", "train.accumulation", "train.keep_checkpoints"),
    *("train.log_every", "train.validate_every", "train.checkpoint_every", "train.profile_steps"),
    *("train.cpu_devices", "train.validation_pairs"),
    *("data.corpus", "data.dir", "data.tfds", "data.train_", "data.valid_"),
    *(f"data.{name}" for name in sources.READING),
    *(f"model.{name}" for name in SPEED_ONLY),
    "decode.",
)


@dataclasses.dataclass(frozen=True)
class Prepared:
    config: Config  # Resolved: `model.vocab_size` is the true size.
    tokenizer: Tokenizer
    text: Survey
    train: Examples
    valid: Examples
    start_params: Tree | None  # From `train.init_from`, unless the run is past its start.


def prepare(config: Config, run: Run) -> Prepared:
    """Reads and tokenises the corpus, and checks that `run` is free or is this same run."""
    if run.has_begun():
        seams.extensions(run.config().replace(decode=config.decode))  # Names any that it lacks.
    config = seams.resolved(config)
    start, tokenizer = None, None
    if config.train.init_from and not run.checkpoints.steps():
        start = open_model(config.train.init_from)
        config, tokenizer = _fine_tuning(config, start.config), start.tokenizer
    if run.has_begun():
        tokenizer = run.tokenizer()
        if config.train.init_from and start is None:
            config = _fine_tuning(config, run.config())
        _check_same_config(_with_vocabulary(config, tokenizer), run)

    # A run from before columns were matched by name keeps the validation set that it has.
    match = not run.has_begun() or "columns" in run.description()
    splits = sources.find(config.data, with_sources=config.model.has_encoder, match_columns=match)
    text = survey(splits, config.data.held_out)
    if run.has_begun():
        _check_same_corpus(text, run)
    tokenizer = tokenizer or corpus.learn_tokenizer(text, config.data)
    config = _with_vocabulary(config, tokenizer)
    _check_fits(config.model)
    _check_extensions(config, run)
    train, valid = corpus.examples(text, tokenizer, config)
    return Prepared(config, tokenizer, text, train, valid, start.params if start else None)


def record(prepared: Prepared, run: Run) -> None:
    """Writes what describes the run, and a built-in corpus's test set for the user to decode."""
    if not run.has_begun():
        sample = list(itertools.islice(filter(all, prepared.text.training_pairs()), 10_000))
        run.create(
            _hashes(prepared.text),
            prepared.tokenizer,
            training_text=doubts.profile([pair[0] for pair in sample]),
            extensions=seams.origins(prepared.config),
            columns=sources.column_names(prepared.config.data, prepared.text.splits.train),
        )
        if test := prepared.text.splits.test:
            names = run.test_files(prepared.config.data)
            for path, lines in zip(names, Parallel.of(test.pairs).sides, strict=True):
                files.write(path, "".join(line + "\n" for line in lines))
    run.save_config(prepared.config)


def identity(prepared: Prepared, run: Run) -> dict[str, object]:
    """What all hosts of a run must agree on. Their paths to the same files may differ."""
    paths = ("data.dir", "data.train_", "data.valid_", "train.init_from")
    values = prepared.config.values()
    return {name: value for name, value in values.items() if not name.startswith(paths)} | {
        "their corpus": _hashes(prepared.text),
        "their tokenizer": prepared.tokenizer.fingerprint,
        "the checkpoints that they see": run.checkpoints.steps(),
    }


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


def _check_fits(model: ModelConfig) -> None:
    """Refuses a model that cannot fit, before a system without swap kills the process for it."""

    def count(encoder_layers: int, decoder_layers: int) -> int:
        shallow = model.replace(encoder_layers=encoder_layers, decoder_layers=decoder_layers)
        if model.positions == "sinusoidal":  # They have no weights, but a large table.
            shallow = shallow.replace(max_length=2)
        return models.param_count(models.param_shapes(shallow))

    layers = model.encoder_layers + model.decoder_layers
    inner = max(4 * model.width, model.feed_forward_width, model.heads * model.depth)
    rows = 3 * model.vocab_size + 2 * model.max_length + 4 * model.relative_max_distance
    # Sixteen bytes: the weight, its average, its gradient and at least one moment.
    if 16 * model.width * (12 * inner * layers + rows) < devices.memory():
        return  # Even by a generous bound, which saves tracing the model.
    least = count(1, 1)  # Tracing all of a thousand layers would take minutes.
    weights = least + (model.encoder_layers - 1) * (count(2, 1) - least)
    weights += (model.decoder_layers - 1) * (count(1, 2) - least)
    if 16 * weights > devices.memory():
        raise InputError(
            f"The model has {weights:,} parameters. Training it takes at least "
            f"{16 * weights / 2**30:,.0f} GiB, and a device here has "
            f"{devices.memory() / 2**30:,.0f}. Lower model.width, model.feed_forward_width or the "
            "number of layers."
        )


def _check_extensions(config: Config, run: Run) -> None:
    """Tries out what the user has added, so that a fault does not first show in the results."""
    if config.train.teacher_forcing < 1 and not hasattr(models.build(config.model), "own_inputs"):
        raise InputError("train.teacher_forcing below 1 needs a family with own_inputs.")
    optimizer.update_rule(config.optimizer, config.optimizer.learning_rate)
    if not (used := seams.extensions(config.model)):
        return
    names = " and ".join(f"{field}={config.values()[field]}" for field in used)
    log.info("Checking the model with %s.", names)
    try:
        testing.check_model(config.model, quick=True)
    except AssertionError as error:
        if not run.has_begun() or "extensions" in run.description():
            raise InputError(f"{names}: {error}") from None
        log.warning("%s: %s", names, error)  # A run from before this check must still resume.


def _hashes(text: Survey) -> dict[str, str]:
    return {"training": text.fingerprint, "validation": str(Fingerprint(text.valid))}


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


def _check_same_corpus(text: Survey, run: Run) -> None:
    for split, digest in _hashes(text).items():
        if run.description()["corpus"][split] != digest:
            raise _another_run(run, f"its {split} corpus is a different text")


def _another_run(run: Run, difference: str) -> InputError:
    return InputError(
        f"{run.directory} holds another run: {difference}. "
        "To resume it, give the values and files that it has; or choose another --workdir."
    )
