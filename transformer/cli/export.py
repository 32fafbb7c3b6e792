"""usage: transformer export --model MODEL --output PATH [--format ctranslate2|argos|run]

Writes a model as a folder that Hugging Face transformers or CTranslate2 opens, or as a package for
Argos Translate and LibreTranslate. With --format run, it copies a run without its training text,
for sharing. The decoding flags take the place of the model's own settings in the export.
"""

import dataclasses
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

from transformer.cli import common
from transformer.config import DataConfig, DecodeConfig, Is
from transformer.errors import InputError

if TYPE_CHECKING:
    from transformer.storage.runs import Trained

log = logging.getLogger(__name__)

# The model's own settings of which another library may lack a counterpart.
_SEARCH_SETTINGS = ("search", "rule", "length_form")
_SETTINGS = (*_SEARCH_SETTINGS, "source_language", "target_language", "tag")
_WHAT_IT_REVEALS = (
    "It has no line of the corpus. Its vocabulary still has the corpus's frequent words, and a "
    "model can repeat what it was trained on."
)


def main(arguments: Sequence[str]) -> None:
    values = flags.FlagValues()
    common.define_model(values)
    flags.DEFINE_string("output", None, "a new folder, or a new .argosmodel file", values)
    formats = ["transformers", "ctranslate2", "argos", "run"]
    flags.DEFINE_enum("format", formats[0], formats, f"default: {formats[0]}", values)
    purpose = "of the weights for CTranslate2 or Argos; default: float32"
    flags.DEFINE_enum("dtype", "float32", ["float32", "int8"], purpose, values)
    common.define_fields(values, DecodeConfig, _SETTINGS)
    common.parse(values, arguments, __doc__, required=["model", "output"])
    if values.ignore_edits:
        raise InputError(
            "--ignore_edits has no effect: an edited model cannot be exported to another library, "
            "and --format run keeps its edits."
        )
    for name in ("dtype", "tag"):
        is_given = values[name].value != values[name].default
        if is_given and values.format not in ("ctranslate2", "argos"):
            raise InputError(f"--{name} {values[name].value} needs --format ctranslate2 or argos.")
    for name in _SEARCH_SETTINGS:
        if values[name].present and values.format == "argos":
            raise InputError(f"--{name} has no effect, since Argos has a search of its own.")

    from transformer.inference.loading import open_model
    from transformer.storage.runs import Run

    if values.format == "run" and not Run(values.model).exists():
        raise InputError(f"--format run copies a run, but {values.model} has no run.json.")
    is_copy = values.format == "run"  # It keeps the run's fingerprint, so any code can make it.
    trained = open_model(values.model, values.weights, values.revision, ignore_edits=is_copy)
    decode = trained.config.decode.replace(common.given_fields(values, DecodeConfig, ["dtype"]))
    trained = dataclasses.replace(trained, config=trained.config.replace(decode=decode))
    writers = {
        "transformers": _for_transformers,
        "ctranslate2": _for_ctranslate2,
        "argos": _for_argos,
        "run": _as_run,
    }
    writers[values.format](trained, values)


def _as_run(trained: "Trained", values: flags.FlagValues) -> None:
    """Copies the run without its training text."""
    from transformer.export.run import export
    from transformer.storage.runs import Run

    run = Run(values.model)
    steps = run.best.steps() if values.weights == "best" else []
    export(run, trained, values.output, max(steps or run.checkpoints.steps()))
    log.info("Wrote %s. %s", values.output, _WHAT_IT_REVEALS)
    if trained.memory:
        log.info(
            "The copy has no memory, so lines like those of the corpus may come out otherwise."
        )


def _for_transformers(trained: "Trained", values: flags.FlagValues) -> None:
    from transformer.pretrained.exporting import export

    architecture = export(trained, values.output)
    log.info("Wrote %s, a %s.", values.output, architecture.class_name)
    if prefix := trained.config.data.source_prefix:
        log.info("In transformers, put %r before each source, as its README.md shows.", prefix)
    if any(trained.tags):
        tags = " ".join(filter(None, trained.tags))
        log.info("In transformers, begin a source with its tag and a space. The tags are: %s", tags)


def _for_ctranslate2(trained: "Trained", values: flags.FlagValues) -> None:
    from transformer.export import folder

    if not trained.config.model.has_encoder:
        raise InputError("--format ctranslate2 is for translators, and this is a language model.")
    if cause := folder.obstacle(trained):
        advice = _distillation_advice(trained, values)
        raise InputError(f"CTranslate2 cannot hold this model, since {cause}. {advice}")
    folder.export(trained, values.output, values.dtype)
    log.info("Wrote %s. Its README.md shows how to use it, and what it does not do.", values.output)


def _for_argos(trained: "Trained", values: flags.FlagValues) -> None:
    """Writes the package of the one direction that the model has, or that the flags choose."""
    from transformer.export import argos
    from transformer.serving.languages import served_pairs
    from transformer.storage.runs import Direction

    if not trained.config.model.has_encoder:
        raise InputError("--format argos is for translators, and this is a language model.")
    if cause := argos.obstacle(trained):
        advice = _distillation_advice(trained, values)
        raise InputError(f"Argos cannot run this model, since {cause}. {advice}")
    wanted = Direction(values.tag, values.source_language, values.target_language)
    pair, *others = pairs = served_pairs(trained, values.model, wanted, None)
    if others:
        listed = ", ".join(f"{each.source.code} to {each.target.code}" for each in pairs)
        raise InputError(
            f"A package has one direction, and {values.model} translates {listed}. Choose with "
            "--source_language and --target_language, or with --tag."
        )
    config = trained.config.replace({"decode.tag": pair.direction.tag or None})
    trained = dataclasses.replace(trained, config=config)
    argos.export(trained, values.output, pair.source.code, pair.target.code, values.dtype)
    log.info(
        "Wrote %s, which translates %s to %s. %s",
        values.output,
        pair.source.name,
        pair.target.name,
        _WHAT_IT_REVEALS,
    )


def _distillation_advice(trained: "Trained", values: flags.FlagValues) -> str:
    """Returns advice with the command that distils an exportable student from the model.

    The student learns from the sources of the model's own corpus, if it has just one.
    """
    data, tags = trained.config.data, [tag for tag in trained.tags if tag]
    names = set(DataConfig.having(Is.OF_CORPUS)) - set(DataConfig.having(Is.RECORDED))
    fields = {
        name: value
        for name, value in data.values().items()
        if name in names and value != getattr(DataConfig, name)
    }
    advice = "This command trains a student of it that can be exported"
    if not fields.keys() & {"train_source", "train_table", "corpus"}:
        fields = {"train_source": "SOURCES"}
        if tags:
            fields["teacher_options"] = f"tag={tags[0]}"
        advice += ", where SOURCES is a file of sentences to translate"
    arguments = ["--config", "auto", "--workdir", f"{values.model.rstrip('/')}-student"]
    fields = {"teacher": values.model} | fields
    arguments += [f"--config.data.{name}={value}" for name, value in fields.items()]
    arguments += [f"--import={name}" for name in values["import"].value or ()]
    return f"{advice}:\n  {common.command_line('train', *arguments)}"
