from types import SimpleNamespace

import pytest

from transformer.storage.runs import Run
from transformer.training import validation


@pytest.mark.parametrize(("cap", "read"), [(16, 16), (None, 41)])
def test_validation_reads_and_writes_no_more_than_its_length(trained_run, cap, read):
    trained = Run(trained_run).load()
    config = trained.config.replace({"train.validation_length": cap})
    prepared = SimpleNamespace(config=config, tokenizer=trained.tokenizer)
    translator = validation.quiet_translator(prepared, trained.params)
    request = translator.requester(translator.decode_config(), None).request("dog " * 40, "", 1)
    assert len(request.source) == read
    assert request.limit == (cap or 2 * read + 16)
    assert translator.config.model == trained.config.model
