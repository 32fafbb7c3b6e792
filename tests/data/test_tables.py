import contextlib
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
        ("a.csv", "My corpus\n\n" + written(PAIRS), {}, "line 1 has 1 columns.* If it is a title"),
        ("a.csv", written([PAIRS[0], ("en", "de"), *PAIRS]), {}, "line 2: .* header or text"),
        ("a.csv", ",text\n0,A dog runs.\n1,It is old.\n", {"header": True}, "header or a title"),
        ("a.csv", written(enumerate(s for s, _ in PAIRS)), {}, "Choose by name"),
        (
            "a.csv",
            written([("source", "translation", "corrected"), *((s, t, t) for s, t in PAIRS)]),
            {},
            "Choose by name",
        ),
        ("a.tsv", "A dog;Ein Hund\nA cat;Eine Katze\n", {}, "no tab, but a semicolon in every"),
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


def test_quotes_that_are_used_in_two_ways_need_the_option(read):
    content = written(PAIRS, delimiter="\t") + 'A 5" nail is here.\tEin Nagel ist hier.\n'
    with pytest.raises(InputError, match="cells in line 1, but are text in line 5.*data.quotes"):
        read("a.tsv", content)
    assert read("a.tsv", content, quotes=True)[:4] == PAIRS
    assert read("a.tsv", content, quotes=False)[0][0].startswith('"""Stop')


def test_a_word_list_loses_no_row_to_a_header_in_silence(read):
    words = [("dog", "Hund"), ("window", "Fenster"), ("cat", "Katze")]
    assert read("a.tsv", plain(words)) == words
    with pytest.raises(InputError, match="line 2: .* could be a header or text"):
        read("a.tsv", plain([words[0], ("tea", "Tee"), words[2]]))


def test_the_header_of_another_task_is_not_trained_on(read):
    assert read("a.csv", written([("question", "answer"), *PAIRS])) == PAIRS
    sounds = [(str(n), word, " ".join(word)) for n, word in enumerate(["ami", "eau", "île", "os"])]
    for rows in ([("Word", "IPA"), *(x[1:] for x in sounds)], [("nr", "mot", "son"), *sounds]):
        columns = {"source_column": str(len(rows[0]) - 1), "target_column": str(len(rows[0]))}
        with contextlib.suppress(InputError):  # It may ask.
            assert read("a.tsv", plain(rows), **columns) == [x[1:] for x in sounds]
        assert read("a.tsv", plain(rows), header=True, **columns) == [x[1:] for x in sounds]


def test_a_stray_quote_joins_no_rows_but_a_cell_may_have_line_breaks(read, caplog):
    content = written(PAIRS) + '"Open,Offen\nnext,weiter\nShut",Zu\n'
    with pytest.raises(InputError, match="lines 5 to 7: a quote joins.*data.quotes=true"):
        read("a.csv", content)
    assert read("a.csv", content, quotes=True)[4] == ("Open,Offen next,weiter Shut", "Zu")
    letter = written([*PAIRS, ("Dear Ann,\n\nit rains.", "Liebe Ann,\n\nes regnet.")])
    assert read("a.csv", letter)[4] == ("Dear Ann,  it rains.", "Liebe Ann,  es regnet.")
    assert "WARNING" not in caplog.text


ONE, TWO = "The bus is late, as ever.", "We walk home; it is near."


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.csv", f'en\r\n"{ONE}"\r\n\r\n{TWO}\r\n\r\n', {}, [ONE, "", TWO]),
        ("a.tsv", f'text\n{ONE}\n""\n{TWO}\nText\n', {}, [ONE, "", TWO, "Text"]),
        ("a.tsv", f"{ONE}\n{TWO}\n", {}, [ONE, TWO]),
        ("a.tsv", f"{ONE}\t\n{plain(PAIRS[:3])}", {"source_column": "1"}, [ONE, *dict(PAIRS[:3])]),
        (
            "a.tsv",
            f"\t\n{ONE}\tx\n\n{TWO}\ty\n\t\n",
            {"source_column": "1"},
            ["", ONE, "", TWO, ""],
        ),
        ("a.tsv", f"en\tde\n{ONE}\t\nen\tde\n{TWO}\t\n", {"source_column": "en"}, [ONE, "", TWO]),
        ("a.tsv", f"Hi\n{ONE}\n{TWO}\n", {"header": False}, ["Hi", ONE, TWO]),
    ],
)
def test_each_row_is_one_source(tmp_path, name, content, options, expected):
    (tmp_path / name).write_bytes(content.encode())
    table = Table(str(tmp_path / name), DataConfig(**options), ("source",), keep_blank_rows=True)
    assert [line for (line,) in table] == expected


def test_a_first_word_that_is_a_language_code_too_is_not_dropped(tmp_path):
    (tmp_path / "a.tsv").write_text(f"Hi\n{ONE}\n{TWO}\n")
    with pytest.raises(InputError, match="could be a header or text"):
        list(Table(str(tmp_path / "a.tsv"), DataConfig(), ("source",)))


def test_numbers_are_a_side_if_its_name_says_so(read):
    sums = [(f"{i}+{i}", str(2 * i)) for i in range(5)]
    assert read("a.csv", written([("input", "output"), *sums])) == sums
    assert read("a.csv", written(sums), source_column="1", target_column="2") == sums


def test_parquet_with_a_map_and_columns_that_are_no_text(read, tmp_path):
    texts, late = pyarrow.map_(pyarrow.string(), pyarrow.string()), pyarrow.timestamp("ns")
    columns = {
        "sound": [{"bytes": b"ID3 tag\xff\xfe and a great deal more of it" * 9}] * 5,
        "seen": pyarrow.array([[10**18 + 1]] * 5, pyarrow.list_(late)),
        "text": pyarrow.array([*({"en": s, "de": t} for s, t in PAIRS), None], texts),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    assert read("a.parquet", None) == [*PAIRS, ("", "")]
    with pytest.raises(InputError, match="row 1 has .* a stray byte"):
        read("a.parquet", None, source_column="bytes", target_column="de")


def memory(*units):
    tuv = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'
    body = "".join(f"<tu>{''.join(tuv.format(*x) for x in unit.items())}</tu>" for unit in units)
    return f'<tmx><header srclang="en-US"/><body>{body}</body></tmx>'


@pytest.mark.parametrize(
    ("segment", "expected"),
    [
        ("Top<ph>&lt;BR&gt;</ph>and bottom", "Top and bottom"),
        ('Top <ph type="lb"/> and<ut>\\par </ut>bottom', "Top and bottom"),
        ("One<ept>&lt;/li&gt;</ept><bpt>&lt;li&gt;</bpt>and two", "One and two"),
        ('Pay <ph>%s</ph> by <ph x="2"/>.', "Pay %s by {2}."),
        ("Un<bpt>&lt;b&gt;</bpt>real<ept>&lt;/b&gt;</ept> news", "Unreal news"),
    ],
)
def test_tmx_keeps_breaks_and_placeholders(read, segment, expected):
    assert read("a.tmx", memory({"en": segment, "de": "Ein Satz"})) == [(expected, "Ein Satz")]


def test_a_language_of_tmx_covers_its_regions_but_not_other_scripts(read):
    pairs = [(f"Line {i}", f"Zeile {i}") for i in range(203)]
    units = [{"de-AT": t, "en-GB" if i > 200 else "en_US": s} for i, (s, t) in enumerate(pairs)]
    assert read("a.tmx", memory(*units)) == pairs
    assert read("a.tmx", memory(*units), source_column="en", target_column="de") == pairs

    both = memory({"en-GB": "The colour", "en-US": "The color", "de": "Die Farbe"})
    assert read("a.tmx", both, **BY_NAME) == [("The color", "Die Farbe")]
    assert read("a.tmx", both, source_column="en-GB", target_column="de")[0][0] == "The colour"
    chinese = memory({"en": "A horse", "zh-CN": "一匹马"}, {"en": "A bird", "zh-TW": "一隻鳥"})
    assert [t for _, t in read("a.tmx", chinese, **BY_NAME | {"target_column": "zh"})] == [
        "一匹马",
        "",
    ]


def test_a_workbook_gives_text_that_was_saved_as_a_formula_or_escaped(read, tmp_path):
    book, rows = openpyxl.Workbook(), [("== Notes ==", "= Notizen ="), ("_xD83D__xDC15_", "=) ja")]
    for row in [("en", "de", "n"), *((*pair, "=LEN(A2)") for pair in PAIRS + rows)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read("a.xlsx", None) == [*PAIRS, rows[0], ("🐕", "=) ja")]
    book.active["B3"] = "=UPPER(A3)"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match=r"no value for the formula in B3 \(=UPPER"):
        read("a.xlsx", None)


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


def test_what_a_table_lacks_gets_a_warning(read, tmp_path, caplog):
    unit = '<tu><tuv lang="sw"><seg>Habari</seg></tuv><tuv lang="{}"><seg>Hi {}</seg></tuv></tu>'
    body = "".join(unit.format("en" if i < 300 else "fr", i) for i in range(302))
    pairs = read("a.tmx", f'<tmx><header srclang="en-US"/><body>{body}</body></tmx>')
    assert pairs[0] == ("Hi 0", "Habari") and "2 units lack a side; unit 301 has sw" in caplog.text

    book = openpyxl.Workbook()
    for row in [*PAIRS, ["A failed look-up is here.", "#N/A"]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read("a.xlsx", None)[-1][1] == "" and "such as #N/A in B5" in caplog.text


def test_a_column_of_publishers_is_no_source(read):
    rows = [(f"This is the sentence {i}.", "The Daily Evening News", i) for i in range(50)]
    with pytest.raises(InputError, match="Choose by name"):
        read("a.csv", written([("text", "source", "n"), *rows]))


@pytest.mark.parametrize(
    ("trained", "others", "is_found"),
    [("de", ["de_AT"], True), ("pt-BR", ["pt", "fr"], True), ("zh", ["zh-TW"], False)],
)
def test_a_models_language_is_found_in_any_region(tmp_path, trained, others, is_found):
    rows = [(*pair, *["Rien de spécial ici"] * (len(others) - 1)) for pair in PAIRS]
    (tmp_path / "a.csv").write_bytes(written([("en", *others), *rows]).encode())
    known = {"source": "English", "target": trained}
    table = Table(str(tmp_path / "a.csv"), DataConfig(), ("source", "target"), known=known)
    with contextlib.nullcontext() if is_found else pytest.raises(InputError, match="none for"):
        assert list(table) == PAIRS
