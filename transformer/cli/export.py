"""usage: transformer export --model RUN --output FOLDER

Writes a run as a folder that Hugging Face transformers opens. The decoding flags take the place of
the run's own settings in that folder.
"""

import dataclasses
import logging
from collections.abc import Sequence

from absl import flags

from transformer.cli import common
from transformer.config import DecodeConfig
from transformer.errors import InputError

log = logging.getLogger(__name__)

# The model's own settings of which transformers may lack a counterpart.
_SETTINGS = ("search", "rule", "length_form", "source_language", "target_language")


def main(arguments: Sequence[str]) -> None:
    values = flags.FlagValues()
    common.define_model(values)
    flags.DEFINE_string("output", None, "a new folder", values)
    common.define_fields(values, DecodeConfig, _SETTINGS)
    common.parse(values, arguments, __doc__, required=["model", "output"])

    from transformer.inference.loading import open_model
    from transformer.pretrained.exporting import export

    if values.ignore_edits:
        raise InputError("--ignore_edits has no effect: an edited model cannot be exported.")
    # Only the weights are read, so the code need not have the run's edits to refuse them.
    trained = open_model(values.model, values.weights, values.revision, ignore_edits=True)
    decode = trained.config.decode.replace(common.given_fields(values, DecodeConfig))
    trained = dataclasses.replace(trained, config=trained.config.replace(decode=decode))
    architecture = export(trained, values.output)
    log.info("Wrote %s, a %s.", values.output, architecture.class_name)
    if prefix := trained.config.data.source_prefix:
        log.info("In transformers, put %r before each source, as its README.md shows.", prefix)
    if any(trained.tags):
        tags = " ".join(filter(None, trained.tags))
        log.info("In transformers, begin a source with its tag and a space. The tags are: %s", tags)
