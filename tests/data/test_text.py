import gzip
import os

import pytest

from transformer import InputError
from transformer.data import text


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_lines_and_characters_survive_the_borders_of_chunks(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(text, "_CHUNK_BYTES", 5)
    lines = ["안녕 👩", "", "a\u2028b\rc", "x" * 12, "last"]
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


def test_an_endless_line_is_refused():
    with pytest.raises(InputError, match="/dev/zero, line 1: over the limit"):
        text.read_lines("/dev/zero")
