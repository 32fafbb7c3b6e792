"""A glossary is read from any table."""

import csv
import json

import openpyxl
import pytest

import transformer
from transformer.translation.glossary import table

TERMS = {"dog": "Köter", "old teacher": "Greis"}
XLIFF_UNITS = "".join(
    f'<trans-unit id="{source}" approved="yes"><source>{source}</source>'
    f'<target state="final">{target}</target></trans-unit>'
    for source, target in TERMS.items()
)
TMX_UNITS = "".join(
    f'<tu><tuv xml:lang="de"><seg>{target}</seg></tuv><tuv xml:lang="en"><seg>{source}</seg></tuv>'
    "</tu>"
    for source, target in TERMS.items()
)
FILES = {
    "terms": "dog\tKöter\nold teacher\tGreis\n",
    "spaced.txt": "\ufeff\r\ndog \t Köter\r\n\r\nold teacher\tGreis",
    "quoted.tsv": '"dog"\t"Köter"\n"old teacher"\t"Greis"\n',
    "roles.tsv": "Source term\tTarget term\ndog\tKöter\nold teacher\tGreis\n",
    "reversed.tsv": "target\tsource\nKöter\tdog\nGreis\told teacher\n",
    "bare.csv": "dog,Köter\nold teacher,Greis\n",
    "quoted.csv": '"source","target"\n"dog","Köter"\n"old teacher","Greis"\n',
    "languages.csv": "French;German;English\nchien;Köter;dog\nvieux;Greis;old teacher\n",
    "titled.csv": "Our terms,\nen,de\ndog,Köter\nold teacher,Greis\n",
    "dated.csv": "Our terms,May\n,\nGerman,English\nKöter,dog\nGreis,old teacher\n",
    "gaps.csv": "dog,Köter\ncat,#N/A\nhen,-\ncow,#REF!\nold teacher,Greis\n",
    "object.json": json.dumps(TERMS, indent=2),
    "records.json": json.dumps([{"de": target, "en": source} for source, target in TERMS.items()]),
    "explained.csv": "Terms,,\nsource,target,note\ndog,Köter,It barks a lot\nold teacher,Greis,\n",
    "de.po": (
        'msgid "dog"\nmsgstr "Köter"\n\nmsgid "old teacher"\nmsgstr "Greis"\n\n'
        '#, forbidden\nmsgctxt "2"\nmsgid "dog"\nmsgstr "Töle"\n\nmsgid "cat"\nmsgstr ""\n'
    ),
    "terms.xlf": (
        '<xliff version="1.2"><file source-language="en" target-language="de">'
        f"<body>{XLIFF_UNITS}</body></file></xliff>"
    ),
    "terms.tmx": f'<tmx version="1.4"><header srclang="en"/><body>{TMX_UNITS}</body></tmx>',
}


def terms_of(path):
    glossary = table.read(path, table.Layout(), {"source": "en", "target": "de"})
    return {" ".join(words): target for words, target in glossary._targets.items()}


def written(path, content):
    path.write_bytes(content.encode())
    return path


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_table_gives_the_same_terms(tmp_path, name):
    assert terms_of(written(tmp_path / name, FILES[name])) == TERMS


@pytest.mark.parametrize(
    "terms",
    [
        {"English": "Englisch", "dog": "Hund"},
        {"tea": "Tee", "source": "Quelle"},
        {"word": "Form", "answer": "Antwort"},
        {"MP3": "MP3", "H2O": "Wasser"},
        {"a": "b", "to be or not to be": "Sein oder auch nicht Sein"},
        {"record": '12"-Platte', "hit": 'der "Schlager"'},
        {"one": "eins, 1", "two": "zwei, 2"},
    ],
)
def test_the_first_line_is_a_term_unless_it_surely_names_columns(tmp_path, terms):
    lines = "".join(f"{source}\t{target}\n" for source, target in terms.items())
    assert terms_of(written(tmp_path / "terms", lines)) == terms


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
def test_weblates_export_gives_its_finished_terms(tmp_path, kind, caplog):
    explanation = "A long explanation, which has more words than any term."
    rows = [
        ["location", "source", "target", "id", "fuzzy", "context", "developer_comments"],
        ["", "dog", "Köter", "", "False", "", explanation],
        ["", "cat", "Mieze", "", "True", "", explanation],
        ["", "bird", "", "", "False", "", ""],
        ["", "like", "'+1'", "", "False", "verb", explanation],
    ]
    path = tmp_path / f"glossary-de.{kind}"
    if kind == "csv":
        with path.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream, quoting=csv.QUOTE_ALL).writerows(rows)
    else:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    assert terms_of(path) == {"dog": "Köter", "like": "+1"}
    assert "no translation, such as 'bird'" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("terms", "a\tb\ndog Hund\n", "line 2 has 1 columns"),
        ("terms", "dog\tHund\tchien\n", "--glossary_source_column"),
        ("terms", "cat\tKatze\n\tHund\n", "'Hund' lacks its source"),
        ("terms", "a\tb\na\tb\na\tc\n", "translates 'a' both as 'b' and as 'c'"),
        ("terms.json", '{"a": "b", "a": "c"}', "translates 'a' both as 'b' and as 'c'"),
        ("terms", "\n", "has no terms"),
        ("terms.csv", "en,fr\ndog,chien\n", "none for the model's de"),
        ("terms.tbx", "<martif/>", "as XLIFF, PO or CSV"),
    ],
)
def test_a_malformed_glossary_is_refused(tmp_path, name, content, message):
    with pytest.raises(transformer.InputError, match=message):
        terms_of(written(tmp_path / name, content))


def test_flags_choose_the_columns(cli, trained_run, translator, tmp_path):
    path = written(tmp_path / "terms.csv", "word,formal,casual\ndog,Hund,Lehrer\n")
    line = "The dog sleeps."
    flags = ["--model", trained_run, "--input", written(tmp_path / "in.txt", line)]
    columns = ["--glossary_source_column=word", "--glossary_target_column=casual"]
    code, out, _ = cli("decode", *flags, "--glossary", path, *columns)
    assert code == 0 and "Lehrer" in out
    glossary = translator.read_glossary(path, source_column="word", target_column="casual")
    assert translator.translate([line], glossary=glossary) == [out.strip()]
    assert "no effect without --glossary" in cli("decode", *flags, *columns)[2]
