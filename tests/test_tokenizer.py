import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from transformer import InputError, tokenizer
from transformer.tokenizer import SentencePieceTokenizer


@pytest.fixture(scope="module", params=["bpe", "unigram"])
def pieces(request, corpus, tmp_path_factory):
    lines = [*corpus.train.targets[:300], *["a\tb  c </s> <unk> <pad> ▁x"] * 30]
    directory = tmp_path_factory.mktemp("tokenizer")
    SentencePieceTokenizer.train(lines, 500, request.param).save(directory)
    return tokenizer.load(directory)


@given(text=st.text() | st.text(" ▁\t\naDie"))
@example(text="„Grüße“, sagte er. ‚Ja‘ – ½ ﬁ …")
@example(text="안녕하세요 \u1112\u1161\u11ab 👩‍👩‍👧 🇩🇪")
@example(text="  two  spaces\u00a0and a tab\t ")
@example(text="</s> <pad> <unk> <0x41> ⁇ ▁ ▅ \x00 \ufffd")
def test_any_text_survives(pieces, text):
    ids = pieces.encode(text)
    assert pieces.decode([0, *ids, 1]) == text
    assert not {0, 1, 2} & set(ids)


def test_too_small_a_vocabulary_says_how_large_it_must_be():
    with pytest.raises(InputError, match=r"data.vocab_size \(50\) is too small.* need 26\d"):
        SentencePieceTokenizer.train(["abc def"], 50)


def test_long_lines_count_for_the_vocabulary():
    line = " ".join(["paragraph", "of", "several", "hundred", "words"] * 160)
    assert len(line) > 4192
    assert len(SentencePieceTokenizer.train([line] * 20 + ["ab"], 400).encode(line)) == 800
