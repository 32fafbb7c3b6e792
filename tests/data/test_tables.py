import csv
import io
import json

import pytest

from transformer import InputError
from transformer.config import DataConfig
from transformer.data.tables import Table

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
        ("a.json", '[{"en": "a", "de": "b"}]', {}, "one JSON array"),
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
