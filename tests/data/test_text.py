import gzip
import itertools
import os
import shutil
import unicodedata

import pytest

from transformer import InputError
from transformer.data.reading import text


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_lines_and_characters_survive_the_borders_of_buffers(tmp_path, pack):
    lines = ["안녕 👩" * 9000, "", "a\u2028b\rc", "x" * 12, "last"]
    (tmp_path / "file").write_bytes(pack("\r\n".join(lines).encode("utf-8-sig")))
    assert list(text.stream_windows(tmp_path / "file", 3)) == [lines[:3], lines[3:]]


def test_a_pipe_gives_the_lines_that_it_has_without_waiting_for_more():
    reader, writer = os.pipe()
    windows = text.stream_windows(f"/dev/fd/{reader}", 100)
    os.write(writer, b"one\ntwo\nthr")
    assert next(windows) == ["one", "two"]
    os.write(writer, b"ee\n")
    assert next(windows) == ["three"]
    os.close(writer)
    assert list(windows) == []
    os.close(reader)


def test_a_pipe_gives_the_lines_before_a_bad_byte():
    reader, writer = os.pipe()
    os.write(writer, b"one\ntwo\nthr\xffee\n")
    windows = text.stream_windows(f"/dev/fd/{reader}", 100)
    assert next(windows) == ["one", "two"]
    with pytest.raises(InputError, match="line 3"):
        next(windows)
    os.close(writer)
    os.close(reader)


LINES = ["Grüße „so“", "", "안녕\u2028a\x85b\x0cc", "last"]
TEXT = "\n".join(LINES) + "\n"
FORMS = {
    "no final newline": TEXT[:-1].encode(),
    "marked": TEXT.encode("utf-8-sig"),
    "two marked files joined": b"".join((line + "\n").encode("utf-8-sig") for line in LINES),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16, big-endian": ("\ufeff" + TEXT).encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "cr, and a last lf": (TEXT.replace("\n", "\r") + "\n").encode(),
    "trailing spaces": TEXT.replace("\n", " \t\n").encode(),
    "decomposed": unicodedata.normalize("NFD", TEXT).encode(),
    "gzipped utf-16": gzip.compress(TEXT.encode("utf-16")),
}


@pytest.fixture
def read(tmp_path):
    def read(content, encoding=None):
        (tmp_path / "my file").write_bytes(content)
        return text.read_lines(tmp_path / "my file", encoding)

    return read


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", [None, "cp1252"])
def test_every_way_of_saving_gives_the_same_lines(read, form, encoding):
    assert read(FORMS[form], encoding) == LINES


@pytest.mark.parametrize(("line", "encoding"), [("„Grüße“", "cp1252"), ("안녕하세요", "cp949")])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("before", [1, 30_000])
def test_an_old_encoding_is_named_with_its_line_and_option(read, line, encoding, end, before):
    content = f"{f'plain{end}' * before}{line}{end}".encode(encoding)
    with pytest.raises(InputError, match=rf"my file, line {before + 1}: .*--encoding.*{encoding}"):
        read(content)
    assert read(content, encoding) == ["plain"] * before + [line]


def test_utf16_without_a_mark_is_not_taken_for_utf8(read):
    assert read("a dog\nruns\n".encode("utf-16-le")) == ["a dog", "runs"]
    content = "안녕 dog\nruns\n".encode("utf-16-le")
    with pytest.raises(InputError, match="line 1"):
        read(content)
    assert read(content, "utf-16-le") == ["안녕 dog", "runs"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"a\n" * 99)[:-9], "Cannot read"),
        (b"a\n" + "ü".encode() * 600_000, "line 2: over the limit of 1,048,576 bytes"),
        (b"a\n" + b"b" * (2**20 + 1) + b"\nc\n", "line 2: over the limit"),
        ("ü\n".encode()[:1], "line 1: not UTF-8"),
    ],
    ids=["cut gzip", "no end", "long", "cut character"],
)
def test_an_unreadable_file_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_large_file_with_cr_ends_is_not_one_long_line(read):
    assert read(b"0123456789\r" * 200_000) == ["0123456789"] * 200_000


def test_only_blank_lines_may_follow_the_end_of_the_shorter_file():
    rows = text.side_by_side([("a", ["x", ""]), ("b", ["y", "z", "", ""])])
    assert list(rows) == [("x", "y"), ("", "z")]
    with pytest.raises(InputError, match="a has 1 lines but b has 3"):
        list(text.side_by_side([("a", ["x"]), ("b", ["y", "", "z"])]))


def test_the_encoding_option_garbles_nothing_in_silence(read, caplog):
    assert read("Un café".encode("cp1252"), "cp1252") == ["Un café"] and not caplog.text
    with pytest.raises(InputError, match="line 2 looks garbled as cp1252.*iconv"):
        read("Grüße\n".encode("cp1252") + "Männer\n".encode() * 9, "cp1252")
    with pytest.raises(InputError, match="line 1 looks garbled as cp1252"):
        read("안녕하세요 여러분들\n".encode("cp949") * 9, "cp1252")
    crawled = ["Grüße"] * 9 + ["MÃ¤nner"]
    assert read("\n".join(crawled).encode("cp1252"), "cp1252") == crawled
    assert "line 10 looks garbled" in caplog.text


@pytest.mark.parametrize("kind", ["tar", "gztar", "zip", "bztar", "xztar"])
def test_an_archive_is_named_as_one(tmp_path, kind):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus" / "train.en").write_text("A dog runs.\n")
    with pytest.raises(InputError, match="is not text, but a .* archive"):
        text.read_lines(shutil.make_archive(tmp_path / "packed", kind, tmp_path / "corpus"))


def test_an_endless_file_is_refused_beside_a_short_one():
    with pytest.raises(InputError, match="a has 3 lines but b has at least"):
        list(text.side_by_side([("a", ["x"] * 3), ("b", itertools.repeat(""))]))
