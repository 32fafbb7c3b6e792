import hashlib
import re

import pytest

from tests.helpers import write_lines
from transformer import InputError
from transformer.data.corpora import multi30k, synthetic


def test_the_synthetic_splits_are_disjoint_and_always_the_same(corpus):
    splits = (corpus.train, corpus.valid, corpus.test)
    assert len({s for split in splits for s in split.sources}) == sum(map(len, splits))
    assert synthetic.generate() == corpus


@pytest.mark.parametrize(
    ("english", "german"),
    [
        (r"^An old man ", r"^Ein alter Mann "),
        (r"(sees?|finds?|loves?) a small (dog|man)\b", r" einen kleinen (Hund|Mann)"),
        (r"helps the children", r" den Kindern"),
        (r"behind the school\b", r"hinter der Schule\b"),
        (r"twenty-three", r"[dD]reiundzwanzig"),
        (r"^Today the \w+ sleeps", r"^Heute schläft d"),
        (r"because the \w+ sees", r", weil d.* sieht\.$"),
    ],
)
def test_the_grammar_writes_german(corpus, english, german):
    pairs = zip(corpus.train.sources, corpus.train.targets, strict=True)
    translations = [target for source, target in pairs if re.search(english, source)]
    assert translations and all(re.search(german, target) for target in translations)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A stand-in for Multi30k's public home, and an empty cache."""
    folder = tmp_path / "home" / "tok"
    folder.mkdir(parents=True)
    for name in (name for name in multi30k.SHA256 if ".tok." in name):
        content = write_lines(folder / name, [name]).read_bytes()
        monkeypatch.setitem(multi30k.SHA256, name, hashlib.sha256(content).hexdigest())
    monkeypatch.setattr(multi30k, "HOME", folder.parent.as_uri())
    monkeypatch.setenv("TRANSFORMER_CACHE", str(tmp_path / "cache"))
    return folder


def test_multi30k_is_downloaded_once(home):
    corpus = multi30k.load(None, tokenised=True)
    assert corpus.valid.targets == ["val.lc.norm.tok.de"]
    assert multi30k.load(str(home), tokenised=True) == corpus
    home.rename(home.with_name("gone"))
    assert multi30k.load(None, tokenised=True) == corpus


def test_a_wrong_or_failed_download_is_not_kept_and_says_what_to_put_where(home, tmp_path):
    (home / "train.lc.norm.tok.en").write_text("tampered")
    with pytest.raises(InputError, match="wrong checksum"):
        multi30k.load(None, tokenised=True)
    assert not (tmp_path / "cache").exists()
    with pytest.raises(InputError, match=r"Cannot download.*Put train.en.gz.*cache/multi30k/raw"):
        multi30k.load(None, tokenised=False)


def test_the_checksums_are_those_of_the_published_files(shared_data):
    paths = (shared_data / "multi30k").glob("*/*")
    assert {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in paths} == multi30k.SHA256
