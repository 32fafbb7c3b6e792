import csv
import io
import json
from xml.sax.saxutils import escape

import openpyxl
import pyarrow.parquet
import pytest

from transformer import InputError
from transformer.config import DataConfig
from transformer.data.reading.tables import Table

PAIRS = [
    ('"Stop," he said to the dog.', '"Halt", sagte er zum Hund.'),
    ("It is 3; no, it is 4.", "Es ist 3; nein, es ist 4."),
    ('"A whole line in quotes."', "„Eine ganze Zeile in Anführungszeichen.“"),
    ("Nothing special is in here", "여기에는 특별한 것이 없다"),
]
WIDE = [(str(i), target, "news", source) for i, (source, target) in enumerate(PAIRS)]


def written(rows, **dialect):
    stream = io.StringIO()
    csv.writer(stream, **dialect).writerows(rows)
    return stream.getvalue()


def plain(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def objects(make):
    return "".join(json.dumps(make(*pair)) + "\n" for pair in PAIRS)


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode())
        return list(Table(str(tmp_path / name), DataConfig(**options), ("source", "target")))

    return read


BY_NAME, BY_NUMBER = (
    {"source_column": "EN", "target_column": "de"},
    {"source_column": "4", "target_column": "2"},
)
FORMS = {
    "plain tsv": ("a.tsv", plain(PAIRS), {}),
    "tsv named txt": ("a.txt", plain([("en", "de"), *PAIRS]), {}),
    "a spreadsheet's tsv": ("a.tsv", written(PAIRS, delimiter="\t"), {}),
    "tsv, all quoted": ("a.tsv", written(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL), {}),
    "comma": ("a.csv", written(PAIRS), {}),
    "semicolon": ("a.csv", written([("English", "German"), *PAIRS], delimiter=";"), {}),
    "declared": ("a.csv", "sep=;\n" + written(PAIRS, delimiter=";"), {}),
    "title": ("a.csv", "My corpus,\n,\n" + written([("source", "target"), *PAIRS]) + ",\n\n", {}),
    "title alone": ("a.csv", "My corpus\n\n" + written(PAIRS), {}),
    "roles swapped": ("a.csv", written([("tgt", "src"), *(p[::-1] for p in PAIRS)]), {}),
    "roles in longer names": (
        "a.csv",
        written([("target_text", "Original"), *(p[::-1] for p in PAIRS)]),
        {},
    ),
    "numbered rows": ("a.csv", written((i, *pair) for i, pair in enumerate(PAIRS)), {}),
    "by name": ("a.csv", "Made,today\n" + written([("n", "de", "kind", "en "), *WIDE]), BY_NAME),
    "by number": ("a.tsv", plain(WIDE), BY_NUMBER),
    "by number, header": ("a.tsv", plain([("id", "de", "kind", "en"), *WIDE]), BY_NUMBER),
    "unknown header": ("a.csv", written([("left", "right"), *PAIRS]), {"header": True}),
    "joined files": ("a.tsv", plain([("en", "de"), *PAIRS[:2], ("en", "de"), *PAIRS[2:]]), {}),
    "a break in a cell": (
        "a.csv",
        written([(s.replace("is in", "is\nin"), t) for s, t in PAIRS]),
        {},
    ),
    "jsonl": ("a.jsonl", objects(lambda s, t: {"target": t, "id": "x", "source": s}), {}),
    "nested": ("a.txt", objects(lambda s, t: {"n": 1, "translation": {"de": t, "en": s}}), BY_NAME),
    "one array": ("a.json", json.dumps([{"en": s, "de": t} for s, t in PAIRS], indent=1), {}),
    "one array on a line": (
        "a.json",
        json.dumps({"data": [{"en": s, "de": t} for s, t in PAIRS]}),
        {},
    ),
    "language codes of three letters": ("a.tsv", plain([("eng", "hau"), *PAIRS]), {}),
    "language names": ("a.csv", written([("English", "Yoruba"), *PAIRS]), {}),
    "languages and scripts": ("a.csv", written([("eng_Latn", "kor_Hang"), *PAIRS]), {}),
    "languages beside a label": (
        "a.csv",
        written([("domain", "English", "Yoruba"), *(("news", *p) for p in PAIRS)]),
        {},
    ),
    "Indonesian is no identifier": (
        "a.jsonl",
        objects(lambda s, t: {"translation": {"en": s, "id": t}, "domain": "talks"}),
        {},
    ),
    "roles that name languages": (
        "a.csv",
        written(
            [("src_lang", "tgt_lang", "src_text", "tgt_text"), *(("en", "de", *p) for p in PAIRS)]
        ),
        {},
    ),
    "roles that name addresses": (
        "a.jsonl",
        objects(lambda s, t: {"source": "http://a/b", "target": "http://c/d", "en": s, "de": t}),
        {},
    ),
    "arrays": ("a.jsonl", objects(lambda s, t: [s, t]) + "\n", {}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pairs(read, form):
    name, content, options = FORMS[form]
    assert read(name, content, **options) == PAIRS


def test_an_open_quote_in_a_tsv_swallows_no_lines(read):
    pairs = [
        ('"It begins here.', '"Hier beginnt es.'),
        ("And goes on.", "Und weiter."),
        ('End."', 'Ende."'),
    ]
    assert read("a.tsv", plain(pairs)) == pairs


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.tsv", plain(WIDE), {}, "has the columns 1, 2, 3, 4. Choose by name or number"),
        ("a.tsv", plain([("en", "fr"), *PAIRS]), BY_NAME, "no column 'de'. It has 1 'en', 2 'fr'"),
        ("a.tsv", plain(PAIRS), {"source_column": "1", "target_column": "1"}, "the same column"),
        ("a.csv", written([("left", "right"), *PAIRS]), {}, "line 1: .* could be a header or text"),
        (
            "a.csv",
            written(PAIRS) + "Yes, it is,Ja\n",
            {},
            "line 5 has 3 columns where the table has 2",
        ),
        ("a.tsv", plain([*PAIRS[:2], ("half",), *PAIRS[2:]]), {}, "line 3 has 1 columns"),
        ("a.csv", written(PAIRS) + '"open,b\nc,d\n', {}, "line 5: unexpected end of data"),
        (
            "a.csv",
            written([("en", "de", "note"), *((*p, "") for p in PAIRS)]) + "Yes, it is,Ja,\n",
            BY_NAME,
            "line 6 has 4 columns",
        ),
        (
            "a.csv",
            written([("en", "de", "source"), *((*p, "web") for p in PAIRS)]),
            {"target_column": "de"},
            "Choose by name",
        ),
        ("a.json", '{"train": [["a", "b"]],\n"test": []}', {}, "it must hold one array"),
        ("a.json", '[{"en": "a", "de": "b"},', {}, "Cannot read .* as JSON"),
        ("a.parquet", "PAR1 cut short", {}, "Cannot read .* as Parquet"),
        ("a.xlsx", "not a workbook", {}, "Cannot read .* as an Excel workbook"),
        ("a.tmx", "<tmx><body><tu>", {}, "Cannot read .* as TMX"),
        ("a.tmx", "<html/>", {}, "is XML, but not TMX"),
        (
            "a.tsv",
            plain([("en", "de", "fr"), *((s, t, t) for s, t in PAIRS)]),
            {},
            "(?s)Choose by name.*2 'de': '.Halt",
        ),
        ("a.csv", "a, b;c\nd, e;f\n", {}, "comma and semicolon both .* Set data.delimiter"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en": "c"}\n', BY_NAME, "line 2 has no 'de'"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en"\n', {}, "line 2: not one JSON object"),
    ],
)
def test_what_is_ambiguous_or_broken_says_why(read, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read(name, content, **options)


def test_a_tsv_that_quotes_the_cells_with_commas_loses_those_quotes(read):
    assert read("a.tsv", '"Yes, it is."\tEs ist so.\nIt is not.\t"Nein, nie."\n') == [
        ("Yes, it is.", "Es ist so."),
        ("It is not.", "Nein, nie."),
    ]


def test_a_tab_in_quotes_stays_in_its_cell(read):
    pairs = [("One\tcell of text.", "Eine Zelle."), ("And one more.", "Und noch eine.")]
    assert read("a.tsv", written(pairs, delimiter="\t")) == pairs


def test_one_stray_quote_does_not_change_how_the_others_are_read(read, caplog):
    content = written(PAIRS, delimiter="\t") + 'A 5" nail is here.\tEin Nagel ist hier.\n'
    assert read("a.tsv", content)[:4] == PAIRS
    assert "line 5: its quotes differ" in caplog.text and "data.quotes" in caplog.text
    assert read("a.tsv", content, quotes=False)[0][0].startswith('"""Stop')


def test_a_word_list_loses_no_row_to_a_header_in_silence(read):
    words = [("dog", "Hund"), ("window", "Fenster"), ("cat", "Katze")]
    assert read("a.tsv", plain(words)) == words
    with pytest.raises(InputError, match="line 2: .* could be a header or text"):
        read("a.tsv", plain([words[0], ("tea", "Tee"), words[2]]))


def test_a_cell_that_spans_lines_gets_a_warning(read, caplog):
    assert len(read("a.csv", written(PAIRS) + '"Open,Offen\nnext,weiter\nShut",Zu\n')) == 5
    assert "spans lines, first in lines 5 to 7" in caplog.text


def test_parquet_as_the_hub_has_it(read, tmp_path):
    rows = [{"id": str(i), "translation": {"en": s, "de": t}} for i, (s, t) in enumerate(PAIRS)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert read("a.parquet", None) == PAIRS
    assert read("a.parquet", None, source_column="de") == [pair[::-1] for pair in PAIRS]


def test_tmx_in_either_order_of_languages_and_without_its_markup(read):
    def unit(i, source, target):
        source = escape(source).replace("special", "<bpt>&lt;b&gt;</bpt><hi>special</hi>")
        sides = [("en-GB", source), ("de", escape(target))][:: -1 if i % 2 == 0 else 1]
        return "".join(f'<tuv xml:lang="{code}"><seg>{side}</seg></tuv>' for code, side in sides)

    body = "".join(f"<tu>{unit(i, *pair)}</tu>\n" for i, pair in enumerate(PAIRS))
    assert read("a.tmx", f'<tmx><header srclang="en-GB"/><body>{body}</body></tmx>') == PAIRS


def test_a_workbook_with_several_sheets_needs_one_named(read, tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["My corpus"],
        [],
        ["No.", "English", "German"],
        *([i, *p] for i, p in enumerate(PAIRS)),
    ]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read("a.xlsx", None) == PAIRS
    book.create_sheet("Notes").append(["Draft", "Entwurf"])
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="has the sheets 'Sheet', 'Notes'. Choose one: data.sheet"):
        read("a.xlsx", None)
    assert read("a.xlsx", None, sheet="Sheet") == PAIRS


def test_what_a_table_lacks_or_leaves_in_doubt_gets_a_warning(read, tmp_path, caplog):
    read("a.csv", written([("source", "translation", "corrected"), *((s, t, t) for s, t in PAIRS)]))
    assert "though column 3 'corrected' has sentences too" in caplog.text

    unit = '<tu><tuv lang="sw"><seg>Habari</seg></tuv><tuv lang="{}"><seg>Hi {}</seg></tuv></tu>'
    body = "".join(unit.format("en" if i < 300 else "en-GB", i) for i in range(302))
    pairs = read("a.tmx", f'<tmx><header srclang="en-US"/><body>{body}</body></tmx>')
    assert (
        pairs[0] == ("Hi 0", "Habari") and "2 units lack a side; unit 301 has en-gb" in caplog.text
    )

    book = openpyxl.Workbook()
    for row in [*PAIRS, ["A failed look-up is here.", "#N/A"]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read("a.xlsx", None)[-1][1] == "" and "such as #N/A in B5" in caplog.text


def test_a_column_of_publishers_is_no_source(read):
    rows = [(f"This is the sentence {i}.", "The Daily Evening News", i) for i in range(50)]
    with pytest.raises(InputError, match="Choose by name"):
        read("a.csv", written([("text", "source", "n"), *rows]))
