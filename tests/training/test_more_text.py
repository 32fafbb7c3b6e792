"""Back-translation, and the earlier corpus in fine-tuning."""

import itertools
import shutil
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tests.helpers import TINY_FLAGS, own_files, read_rows, write_lines
from transformer import Translator
from transformer.config import Config, TrainConfig
from transformer.config.presets import load_config
from transformer.data.reading import text
from transformer.errors import InputError
from transformer.storage.runs import Run
from transformer.training import journal, records
from transformer.training.control.budget import Budget
from transformer.training.extra_data import back_translation, own_memory
from transformer.training.plan import make_plan
from transformer.training.setup import auto, corpora, recipe

SMALL = {"model.width": 8, "model.heads": 1, "model.encoder_layers": 1, "model.decoder_layers": 1}


def files(folder, name, pairs, suffixes=("source", "target")):
    sides = zip(("source", "target"), suffixes, zip(*pairs, strict=True), strict=True)
    return {
        f"data.train_{side}": str(write_lines(folder / f"{name}.{side}.{suffix}", lines))
        for side, suffix, lines in sides
    }


@pytest.fixture
def pairs(corpus):
    return list(dict(itertools.islice(corpus.train, 400)).items())


def saved(config, folder):
    plan = make_plan(config)
    records.save_model(plan, plan.initial_params(), folder)
    Run(folder).checkpoints.save(1, {"params": plan.initial_params()}, {}, keep=1)
    return plan


@pytest.fixture
def origin(pairs, tmp_path):
    """A config that goes on from a run of 300 pairs, which stands in `tmp_path`."""
    config = Config().replace(
        SMALL | files(tmp_path, "old", pairs[:300]) | {"data.vocab_size": 350}
    )
    saved(config, tmp_path / "first")
    return Config().replace({"train.init_from": str(tmp_path / "first")})


def test_earlier_corpora_are_mixed_in_down_a_chain_of_runs(origin, pairs, tmp_path):
    config = origin.replace(files(tmp_path, "new", pairs[300:330]))
    new, old = saved(config, tmp_path / "second").corpora
    assert (new.name, old.name, len(new.valid), len(old.valid)) == ("new", "earlier", 3, 30)
    assert new.share == pytest.approx(27**0.5 / (27**0.5 + 270**0.5)) == 1 - old.share

    shutil.rmtree(tmp_path / "first")
    again = make_plan(config, Run(tmp_path / "second")).corpora
    assert [(x.name, x.share, x.key) for x in again] == [
        (x.name, x.share, x.key) for x in (new, old)
    ]
    third = files(tmp_path, "newer", pairs[330:]) | {"train.init_from": str(tmp_path / "second")}
    found = {one.name: one.size for one in make_plan(Config().replace(third)).corpora}
    assert found == {"new": 63, "earlier": 27, "earlier2": 270}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda path: path.unlink(), "there is no file"),
        (lambda path: path.write_text(path.read_text().replace("a", "o")), "another text"),
    ],
)
def test_a_corpus_that_is_gone_or_changed_is_not(origin, pairs, tmp_path, caplog, change, cause):
    caplog.set_level("INFO", "transformer")
    change(tmp_path / "old.target.target")
    config = origin.replace(files(tmp_path, "new", pairs[300:]))
    assert len(make_plan(config).corpora) == 1 and cause in caplog.text
    with pytest.raises(InputError, match=cause):
        make_plan(config.replace({"data.with_earlier": True}))


def test_nor_is_that_of_another_task_or_the_very_same(origin, pairs, tmp_path):
    def count(own, **changes):
        return len(make_plan(origin.replace(files(tmp_path, "new", own) | changes)).corpora)

    turned = [pair[::-1] for pair in pairs[300:]]
    assert count(turned) == count(pairs[:300]) == count(pairs[300:], **{"data.tag": "<x>"}) == 1
    assert count(pairs[300:], **{"data.with_earlier": False}) == 1
    assert count(turned, **{"data.with_earlier": True}) == 2


def test_named_languages_decide_on_replay_whatever_the_text_is(pairs, tmp_path):
    old = files(tmp_path, "old", pairs[:300], ("en", "de"))
    saved(Config().replace(SMALL | old | {"data.vocab_size": 350}), tmp_path / "first")
    origin = Config().replace({"train.init_from": str(tmp_path / "first")})

    def is_replayed(text, *suffixes):
        return len(make_plan(origin.replace(files(tmp_path, "new", text, suffixes))).corpora) == 2

    unfamiliar = [(source[::-1], target[::-1]) for source, target in pairs[300:]]
    assert is_replayed(unfamiliar, "en", "de") and is_replayed(unfamiliar, "eng", "german")
    assert not is_replayed(pairs[300:], "en", "gsw") and not is_replayed(pairs[300:], "de", "en")
    # The suffix txt is also the code of a language, but does not name one here.
    assert is_replayed(pairs[300:], "txt", "txt") and not is_replayed(unfamiliar, "txt", "txt")


def test_unnamed_languages_are_never_settled_in_silence(origin, pairs, tmp_path, caplog):
    def config(one_in):
        """Writes one target in so many in another alphabet."""
        cyrillic = {code: code - ord("a") + 0x430 for code in range(ord("a"), ord("z") + 1)}
        text = [
            (source, target if i % one_in else target.lower().translate(cyrillic))
            for i, (source, target) in enumerate(pairs[300:])
        ]
        return origin.replace(files(tmp_path, "new", text))

    assert len(make_plan(config(1)).corpora) == 1
    assert "so it is left out. If they are the same, set data.with_earlier=true" in caplog.text
    with pytest.raises(InputError, match="not clear whether the earlier corpus.*with_earlier"):
        make_plan(config(5))
    for wish, count in ((True, 2), (False, 1)):
        assert len(make_plan(config(5).replace({"data.with_earlier": wish})).corpora) == count


@pytest.mark.parametrize(("language", "is_possible"), [("deu", True), ("fr", False)])
def test_a_run_has_a_memory_only_of_one_direction(pairs, tmp_path, language, is_possible):
    def corpus(name, text, suffixes):
        return corpora.read(Config().replace(files(tmp_path, name, text, suffixes)))[0]

    both = [corpus("a", pairs[:200], ("en", "de")), corpus("b", pairs[200:], ("en", language))]
    plan = SimpleNamespace(config=Config(), corpora=both, rules={"": ["items"]})
    assert own_memory.is_possible(plan) == is_possible


def test_new_pairs_take_the_place_of_earlier_ones_with_their_source(origin, pairs, tmp_path):
    (first,) = corpora.read(Config().replace(files(tmp_path, "old", pairs[:300])))
    seen = [*itertools.islice(first.training_pairs(), 20), *itertools.islice(first.valid, 10)]
    corrected = [(source, f"Ja, {target}") for source, target in seen]
    new, old = make_plan(origin.replace(files(tmp_path, "new", corrected))).corpora
    assert {*new.training_pairs(), *new.valid} == set(corrected)
    assert set(old.training_pairs()) == set(first.training_pairs()) - set(seen)
    assert set(old.valid) == set(first.valid) - set(seen)


def test_the_earlier_corpus_does_not_set_the_limit_for_longer_new_pairs(origin, pairs, tmp_path):
    long = [tuple(" ".join([side] * 8) for side in pair) for pair in pairs[300:303]]
    own = files(tmp_path, "new", long) | {"train.init_from": origin.train.init_from}
    new, _ = make_plan(load_config("auto").replace(own)).corpora
    assert len(new.train_tokens) >= 1 and new.train_tokens.lengths.max() > 100


def test_back_translation_turns_the_pairs_around_and_drops_faults(pairs, tmp_path, monkeypatch):
    config = Config().replace(files(tmp_path, "real", pairs[:100]) | {"train.steps": 10})
    held = corpora.read(config)[0].valid.targets[0]
    more = write_lines(tmp_path / "more", ["eins", "", held, "nochmal", "zwei"])
    config = config.replace({"data.target_text": (str(more),)})
    (real,), run, train = corpora.read(config), Run(tmp_path / "run"), Mock()

    def search(lines, **_):
        return [
            [SimpleNamespace(text=x.upper(), doubts=["loop"] * (x == "nochmal"))] for x in lines
        ]

    monkeypatch.setattr(Run, "load", Mock())
    monkeypatch.setattr(Run, "shows", Mock())
    monkeypatch.setattr(back_translation.cached_translation, "identity", lambda *_: str(tmp_path))
    monkeypatch.setattr(back_translation, "Translator", Mock(return_value=Mock(search=search)))
    back_translation.prepare(config, real, run, Budget(config.train), train)
    (reverse,) = corpora.read(train.call_args[0][0])
    assert list(reverse.training_pairs()) == [pair[::-1] for pair in real.training_pairs()]
    assert list(reverse.valid) == [pair[::-1] for pair in real.valid]
    plan = make_plan(config, run)
    # The back-translations have no validation pairs, which must not count against BLEU.
    with monkeypatch.context() as patch:
        patch.setattr(recipe, "for_text", for_text := Mock())
        auto.Chooser(config.replace({"train.auto": True})).for_text(config, plan.corpora)
    assert for_text.call_args.args[2].has_bleu
    assert list(plan.corpora[1].training_pairs()) == [
        ("EINS", "eins"),
        ("ZWEI", "zwei"),
    ]


def test_the_schedule_begins_after_back_translation():
    clock = Mock(return_value=0.0)
    budget = Budget(TrainConfig(steps=None, minutes=10), clock)
    clock.return_value = 200.0
    budget.mark(0)
    assert budget.spent(0) == 0
    clock.return_value = 500.0
    assert budget.spent(0) == 0.75


def test_fine_tuning_excludes_back_translation():
    config = load_config("quickstart").replace({"data.target_text": ("a",), "train.init_from": "b"})
    with pytest.raises(InputError, match="for a new translator"):
        corpora.read(config)


@pytest.mark.slow
def test_back_translation_resumes_in_each_stage(cli, corpus, tmp_path, monkeypatch):
    more, run = write_lines(tmp_path / "more", corpus.train.targets[-40:]), tmp_path / "run"
    flags = [*own_files(tmp_path, corpus), *TINY_FLAGS, f"--config.data.target_text={more}"]
    command = ["train", "--config=text", "--workdir", run, *flags, "--config.train.steps=4"]
    rows = []
    monkeypatch.setattr(journal, "LOGGERS", [rows.append])
    monkeypatch.setattr(back_translation, "_FAULTS", set())
    monkeypatch.setattr(back_translation, "Translator", Mock(side_effect=InputError("Stopped.")))
    assert cli(*command)[0] == 2 and Run(run / "reverse").has_ended()

    monkeypatch.setattr(back_translation, "Translator", Translator)
    code, _, err = cli(*command)
    assert code == 0 and "This run ended at step 2" in err and "Corpus back-translated" in err
    assert rows == read_rows(run / "metrics.jsonl")
    assert len(text.read_lines(run / "back_translations.txt.gz")) == 40

    shutil.rmtree(run / "reverse")
    assert "Resuming from step 4" in cli(*command, "--config.train.steps=5")[2]
    write_lines(more, corpus.train.targets[-80:-40])
    code, _, err = cli(*command, "--config.train.steps=6")
    assert code == 2 and "back-translated corpus is a different text" in err
