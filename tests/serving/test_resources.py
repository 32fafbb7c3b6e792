"""Memories and glossaries whose files change, without a model."""

import dataclasses
import os

import pytest

from transformer import InputError
from transformer.cli import table_flags
from transformer.serving import resources, watching

DE, FR, REVERSE = ("en", "de"), ("en", "fr"), ("de", "en")
WHOLE = "en,de\nThe dog,Der Hund\nThe cat,Die Katze\n"


@dataclasses.dataclass
class Job:
    glossary: object = "placeholder"
    memories: tuple = ("placeholder",)


@pytest.fixture(params=["memory", "glossary"])
def served(request, tmp_path, monkeypatch):
    """Serves a table, and returns a function that looks up a source in it."""
    monkeypatch.setattr(watching, "SETTLING_SECONDS", 0.001)
    monkeypatch.setattr(watching, "_PATIENCE_SECONDS", 60)
    monkeypatch.setattr(watching, "_PAUSE_FACTOR", 0)
    kind, path = request.param, tmp_path / "table.csv"

    def serve(content, directions=(DE,), **layout):
        path.write_text(content)
        options = table_flags.layout_class(kind)(**layout)
        resource = resources.Resource(kind, str(path), options, directions)

        def look_up(source, direction=DE):
            job = resource.applied(Job(), direction)
            if kind == "glossary":
                return job.glossary and job.glossary.target_of(source)
            return next((memory.pairs.get(source) for memory in job.memories), None)

        return look_up

    serve.path = path
    return serve


def test_each_direction_gets_only_its_own_languages(served):
    look_up = served(WHOLE, [DE, FR, REVERSE, ("fr", "de")])
    assert look_up("The dog") == "Der Hund" and look_up("Der Hund", REVERSE) == "The dog"
    assert look_up("The dog", FR) is look_up("The dog", ("fr", "de")) is None
    served.path.write_text("en,fr,de\nThe dog,Le chien,Der Köter\n")
    assert look_up("The dog", FR) == "Le chien" and look_up("The dog") == "Der Köter"


@pytest.mark.parametrize(
    ("header", "directions", "message"),
    [
        ("source,target", [DE, FR], "does not name its target language"),
        ("source,de", [DE, ("fr", "de")], "does not name its source language"),
        ("en,fr", [DE], "none for the model's de"),
        ("fr,de", [DE], "is fr, and not en"),
        ("en,zh-TW", [("en", "zh")], "zh"),
    ],
)
def test_a_table_that_may_be_in_another_language_is_refused(served, header, directions, message):
    with pytest.raises(InputError, match=message):
        served(WHOLE.replace("en,de", header), directions)


@pytest.mark.parametrize(
    ("header", "code"),
    [("source,target", "de"), ("English,German", "de"), ("en,de_AT", "de"), ("en,pt", "pt-BR")],
)
def test_a_table_for_the_only_direction_is_taken(served, header, code):
    look_up = served(WHOLE.replace("en,de", header), [("en", code)])
    assert look_up("The dog", ("en", code)) == "Der Hund"


@pytest.mark.parametrize(
    "damaged",
    [None, b"", b"en,de\n", WHOLE[:-4].encode(), b"\xff\x00\x81" * 40, b"en,fr\nThe cat,Le chat\n"],
    ids=["deleted", "empty", "header", "cut off", "binary", "other language"],
)
def test_a_damaged_file_leaves_the_earlier_contents_until_it_is_mended(served, damaged, caplog):
    look_up = served(WHOLE)
    if damaged is None:
        served.path.unlink()
    else:
        served.path.write_bytes(damaged)
    assert look_up("The cat") == look_up("The cat") == "Die Katze"
    assert caplog.text.count("earlier contents") == 1
    served.path.write_text(f"{WHOLE}The cow,Die Kuh")
    assert look_up("The cow") == "Die Kuh"


def test_entries_that_are_removed_are_counted(served, caplog):
    look_up = served(WHOLE)
    served.path.write_text("en,de\nThe dog,Der Hund\n")
    assert look_up("The cat") is None and "from 2 entries to 1" in caplog.text


def test_a_replacement_of_the_same_size_and_date_is_noticed(served):
    look_up, status = served(WHOLE), served.path.stat()
    other = served.path.with_name("other")
    other.write_text(WHOLE.replace("Katze", "Mieze"))
    os.utime(other, ns=(status.st_atime_ns, status.st_mtime_ns))
    other.replace(served.path)
    assert look_up("The cat") == "Die Mieze"


def test_what_was_read_while_the_file_changed_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "SETTLING_SECONDS", 0.001)
    monkeypatch.setattr(watching, "_PATIENCE_SECONDS", 60)
    path, used = tmp_path / "table.tsv", []

    def read():
        content = path.read_text()
        if content == "half of it\n":
            path.write_text("half of it\nand the rest\n")
        return lambda: used.append(content)

    path.write_text("old\n")
    watcher = watching.Watcher(str(path), read)
    path.write_text("half of it\n")
    watcher.refresh()
    assert used == ["old\n", "half of it\nand the rest\n"]
