"""What `decode` does with documents, and with structured files that it cannot translate."""

import csv
import json
import shutil
import stat

import jax
import pytest

import transformer
from tests.helpers import write_lines
from transformer import Translator
from transformer.cli import common, file_kinds
from transformer.runtime import devices

DOG, HUND = "The dog sees a cat.", "Der Hund sieht eine Katze."


@pytest.fixture
def decode(cli, trained_run, tmp_path):
    def run(name, content, *flags):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return cli("decode", "--model", trained_run, "--input", tmp_path / name, *flags)

    return run


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *[("a.properties", "key=A dog\n"), ("a.XML", "<a>A dog</a>\n"), ("a.yml", "key: A dog\n")],
        *[("a.ftl", "key = A dog\n"), ("a.rst", "A dog\n=====\n"), ("a.resx", "<root/>\n")],
        *[("a.ts", '<?xml version="1.0"?>\n<TS/>\n'), ("page", "\n<!DOCTYPE html>\n<p>A dog\n")],
        *[("a.json", '{"key": "A dog"}'), ("a.json", '{\n"a": "A dog",\n"b": {"c": "Cat"}\n}')],
        *[("en.ts", 'export default {\n  a: "A dog",\n};\n'), ("en.ts", "export default {a: 1}")],
        *[("en.ts", '// Texts\nexport const en = { a: "A dog" };'), ("a.go", "package main\n")],
        *[("a.cs", 'class A\n{\n  string a = "A dog";\n}\n'), ("a.sh", "#!/bin/sh\necho A dog\n")],
        *[("a.lua", 'return {\n  a = "A dog"\n}\n'), ("a.pl", "use strict;\nprint 'A dog';\n")],
        *[("a.pdf", b"%PDF-1.4\n%\xe2\xe3\n"), ("scan", b"%PDF-1.4\n"), ("a.docx", b"PK\3\4\xff")],
        *[("a.mo", b"\xde\x12\x04\x95\0\0\0\0"), ("a.txt", b"PK\3\4"), ("a", b"\x7fEL\xff\0\0\0")],
    ],
)
def test_a_structured_file_is_refused_with_the_formats_that_are_read(
    decode, tmp_path, monkeypatch, name, content
):
    monkeypatch.setattr(common, "load_model", pytest.fail)
    code, _, err = decode(name, content, "--output", tmp_path / f"new-{name}")
    assert (code, err.count("\n")) == (2, 1) and name in err and "cp1252" not in err
    assert all(suffix in err for suffix in (".md", ".html", ".srt", ".vtt", ".po", ".csv"))
    assert len(list(tmp_path.iterdir())) == 1


def test_standard_input_is_refused_by_the_name_of_its_output(cli, tmp_path):
    code, _, err = cli("decode", "--model=./unread", "--output", tmp_path / "de.yml")
    assert code == 2 and "whose syntax would not survive" in err


@pytest.mark.parametrize(
    ("name", "flags"), [("a.rst", ["--format=text"]), ("test.ts", []), ("test.mo", [])]
)
def test_lines_are_read_if_they_are_asked_for_or_named_for_a_language(decode, name, flags):
    assert decode(name, DOG, *flags)[:2] == (0, HUND + "\n")


@pytest.mark.parametrize(
    "line", ["export default settings", "let x = 5 be given", "Τι κάνεις;", "use {name} or {0}"]
)
def test_prose_that_resembles_code_is_not_refused(line):
    assert file_kinds.refuse_opening("test.ts", [line, DOG]) is None


def test_a_table_of_a_document_has_a_row_for_each_paragraph(decode, tmp_path):
    page = f"<h1>{DOG}</h1><script>a()</script>\n<p>The <b>dog</b>\nsleeps.<p>{DOG}<svg><text>A cat"
    code, out, err = decode("a.html", page.replace("<svg", "<p><svg"), "--format=jsonl")
    rows = list(map(json.loads, out.splitlines()))
    assert [(row["paragraph"], row["source"], row["text"], row["doubts"]) for row in rows] == [
        (1, DOG, HUND, []),
        (2, "The <b>dog</b> sleeps.", "Der <b>Hund</b> schläft.", []),
        (3, DOG, HUND, []),
        (4, "A cat", "A cat", ["not translated"]),
    ]
    assert rows[3]["confidence"] == 0 < rows[0]["confidence"] < 1
    assert code == 0 and "1 of 4 paragraphs are doubtful (not translated: 1)" in err

    assert decode("a.md", f"# {DOG}\n\n    code\n", "--output", tmp_path / "rows.csv")[0] == 0
    with (tmp_path / "rows.csv").open(encoding="utf-8-sig") as stream:
        (row,) = csv.DictReader(stream)
    assert (row["source"], row["text"], row["doubts"]) == (DOG, HUND, "")
    assert float(row["confidence"]) == pytest.approx(rows[0]["confidence"], abs=1e-4)


def test_a_catalogue_takes_whole_messages_from_the_memory(decode, translator, tmp_path):
    pairs = {"The dog sleeps.  The cat sleeps.": "Alle schlafen.", "{a} sees {a}.": "{a} allein."}
    memory = write_lines(
        tmp_path / "memory.tsv", ["source\ttarget", *map("\t".join, pairs.items())]
    )
    messages = [*pairs, DOG, "{n, plural, one {# dog}}"]
    template = "".join(f'msgid "{message}"\nmsgstr ""\n\n' for message in messages)
    _, out, err = decode("a.pot", template, "--memory", memory)
    assert all(f'msgstr "{target}"' in out for target in (*pairs.values(), HUND))
    assert "2 exact matches" in err and "1 of 4 paragraphs are doubtful (not translated: 1)" in err
    assert translator.translate_document(template, "po", memory=pairs).strip() == out.strip()


class TestAStoppedDocument:
    PARAGRAPHS = (DOG, "The dog sleeps.", "The cat sleeps.", "The old teacher sleeps.")
    PAGE = "\n\n".join(PARAGRAPHS)

    @pytest.fixture
    def searched(self, monkeypatch, tmp_path):
        """Lists the lines that the model gets. Ctrl-C comes in place of the third."""

        def search(self, lines, **options):
            seen.extend(lines)
            if len(seen) == 3:
                raise KeyboardInterrupt
            return real(self, lines, **options)

        real, seen = Translator.search, []
        monkeypatch.setattr(Translator, "search", search)
        monkeypatch.setattr(devices, "lines_at_once", lambda: 1)
        monkeypatch.setenv("TRANSFORMER_CACHE", str(tmp_path / "cache"))
        return seen

    def test_goes_on_from_where_it_was(self, decode, searched, tmp_path):
        def holding_text():
            paths = (path for path in tmp_path.glob("cache/**/*") if path.is_file())
            return [path for path in paths if b"Der Hund" in path.read_bytes()]

        code, out, err = decode("a.md", self.PAGE, "--format=jsonl")
        assert (code, out) == (130, "") and "2 of 4 paragraphs are kept" in err
        assert [stat.S_IMODE(path.stat().st_mode) for path in holding_text()] == [0o600] * 2
        code, resumed, err = decode("a.md", self.PAGE, "--format=jsonl")
        assert code == 0 and "Resuming" in err and searched[3:] == list(self.PARAGRAPHS[2:])
        assert not holding_text()
        assert decode("a.md", self.PAGE, "--format=jsonl")[1] == resumed

    @pytest.mark.parametrize(
        "change", ["nothing", "option", "memory", "glossary", "weights", "text"]
    )
    def test_begins_anew_after_any_change(
        self, decode, searched, trained_run, tmp_path, monkeypatch, change
    ):
        model = transformer.load(shutil.copytree(trained_run, tmp_path / "run"))
        monkeypatch.setattr(common, "load_model", lambda *_: model)
        memory = write_lines(tmp_path / "memory", ["source\ttarget", "Yes, please.\tJa, bitte."])
        glossary = write_lines(tmp_path / "glossary", ["bird\tVogel"])
        page, flags = self.PAGE, ["--memory", memory, "--glossary", glossary]
        assert decode("a.md", page, *flags)[0] == 130
        if change == "option":
            flags.append("--length_penalty=0.3")
        elif change == "weights":
            model.params = jax.tree.map(lambda weights: weights * 1.001, model.params)
        elif change == "text":
            page = page.replace("a cat", "a dog")
        elif change != "nothing":
            path = tmp_path / change
            path.write_text(path.read_text().replace("Ja", "Jo").replace("Vogel", "Fink"))
        assert decode("a.md", page, *flags)[0] == 0
        assert len(searched[3:]) == (2 if change == "nothing" else 4)
