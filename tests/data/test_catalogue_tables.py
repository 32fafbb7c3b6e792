"""PO and XLIFF files, and folders of them, as tables."""

import gzip

import pytest

from transformer import InputError
from transformer.config import DataConfig
from transformer.data.preparation import sources
from transformer.data.reading.tables import Table

RUSSIAN = "nplurals=3; plural=n%10==1 && n%100!=11 ? 0 : n%10>=2 && n%10<=4 && n/10%10!=1 ? 1 : 2;"
ARABIC = "nplurals=6; plural=n<3 ? n : n%100>=3 && n%100<=10 ? 3 : n%100>=11 ? 4 : 5;"


def po(body, language="de", rule=""):
    return f'msgid ""\nmsgstr ""\n"Language: {language}\\n"\n"Plural-Forms: {rule}\\n"\n\n{body}'


def entry(source, target):
    return f'msgid "{source}"\nmsgstr "{target}"\n\n'


def plural(singular, several, *forms):
    targets = "".join(f'msgstr[{index}] "{form}"\n' for index, form in enumerate(forms))
    return f'msgid "{singular}"\nmsgid_plural "{several}"\n{targets}\n'


def xliff_1(body, language="de"):
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2"><file original="a" '
        f'datatype="plaintext" source-language="en-US" target-language="{language}"><body>{body}'
        "</body></file></xliff>"
    )


def unit(source, target, of_unit="", of_target=""):
    texts = f"<source>{source}</source><target {of_target}>{target}</target>"
    return f'<trans-unit id="{len(source)}" {of_unit}>{texts}</trans-unit>'


@pytest.fixture
def table(tmp_path):
    def table(contents, known=None, **options):
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        path = tmp_path if len(contents) > 1 else tmp_path / name
        return Table(str(path), DataConfig(**options), ("source", "target"), known=known or {})

    return table


def test_only_the_finished_entries_of_a_po_file_are_pairs(table):
    body = entry("Open", "Öffnen") + 'msgctxt "state"\n' + entry("Open", "Offen")
    body += "#, c-format, fuzzy\n" + entry("Close", "Nah") + entry("New", "") + entry("OK", "OK")
    body += entry("Two\\nlines\\n", "Zwei\\nZeilen\\n") + entry(*["Nobody has read this one"] * 2)
    body += (
        '#. Default: "Send it"\n' + entry("label_send", "Senden") + entry("Cafe", "Caf\\303\\251")
    )
    body += '#~ msgid "Old"\n#~ msgstr "Alt"\n'
    assert list(table({"a.po": po(body)})) == [
        *[("Open", "Öffnen"), ("Open", "Offen"), ("OK", "OK"), ("Two lines", "Zwei Zeilen")],
        *[("Send it", "Senden"), ("Cafe", "Café")],
    ]


@pytest.mark.parametrize(
    ("language", "rule", "singular", "forms", "expected"),
    [
        ("de", "", "One key", ["one", "%d many"], [(0, "one"), (1, "%d many")]),
        ("ja", "", "One key", ["%d any"], [(1, "%d any")]),
        ("ja", "", "%d key", ["%d any"], [(0, "%d any"), (1, "%d any")]),
        ("ru", RUSSIAN, "One key", ["%d a", "%d b", "%d c"], [(1, "%d b"), (1, "%d c")]),
        (
            *("ar", ARABIC, "One key", ["none", "one", "two", "%d few", "%d many", "%d other"]),
            [(0, "one"), (1, "%d few"), (1, "%d other"), (1, "%d many")],
        ),
    ],
)
def test_plural_forms_are_paired_by_their_meaning(table, language, rule, singular, forms, expected):
    pairs = table({"a.po": po(plural(singular, "%d keys", *forms), language, rule)})
    assert list(pairs) == [((singular, "%d keys")[index], form) for index, form in expected]


def test_the_approved_units_of_xliff_1_are_pairs(table):
    body = unit('A <g id="1">big</g> <ph id="2">%s</ph>', '<ph id="2">%s</ph>, <g id="1">groß</g>')
    body += unit('<x id="a"/> of <x id="b"/>', '<x id="b"/>s <x id="a"/>', "", 'state="final"')
    body += unit("No", "Nein", 'approved="no"') + unit("Key", "__Key")
    body += unit("Raw", "Roh", "", 'state="needs-review-translation"')
    body += f'<group translate="no">{unit("Name", "Nom")}</group>'
    body += (
        '<trans-unit id="s"><source>Go. Stop.</source><seg-source><mrk mtype="seg" mid="0">Go.'
        '</mrk> <mrk mtype="seg" mid="1">Stop.</mrk></seg-source><target><mrk mtype="seg" mid="1">'
        'Halt.</mrk> <mrk mtype="seg" mid="0">Los.</mrk></target><alt-trans><target>Ab.</target>'
        "</alt-trans></trans-unit>"
    )
    pairs = table({"a.xlf": xliff_1(body)})
    assert list(pairs) == [
        *[("A big %s", "%s, groß"), ("{x1} of {x2}", "{x2}s {x1}")],
        *[("Go.", "Los."), ("Stop.", "Halt.")],
    ]
    assert pairs.column_names() == {"source": "en", "target": "de"}


def test_the_approved_segments_of_xliff_2_are_pairs(table):
    segments = [
        ("", "Go", "Allez"),
        ('state="initial"', "No", "Si"),
        ('state="final"', "Up", "Haut"),
    ]
    body = "".join(
        f"<segment {state}><source>{source}</source><target>{target}</target></segment>"
        for state, source, target in segments
    )
    for state in ("needs-translation", "translated"):  # Weblate saves its states like this.
        body += '<segment state="translated"><source>On</source>'
        body += f'<target state="{state}">{state}</target></segment>'
    content = (
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" '
        f'trgLang="fr"><file id="f"><unit id="u">{body}</unit></file></xliff>'
    )
    assert list(table({"a.xliff": content})) == [
        ("Go", "Allez"),
        ("Up", "Haut"),
        ("On", "translated"),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.po", po(entry("Door", "Tür"), "de\\nContent-Type: a; charset=latin1").encode("latin1")),
        ("a.PO", po(entry("Door", "Tür")).replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.po.gz", gzip.compress(po(entry("Door", "Tür")).encode())),
        ("a.xlf", xliff_1(unit("Door", "Tür")).encode("utf-16")),
        (
            "a.xlf",
            f'<?xml version="1.0" encoding="cp850"?>{xliff_1(unit("Door", "Tür"))}'.encode("cp850"),
        ),
    ],
)
def test_a_file_is_read_as_it_was_saved(table, name, content):
    assert list(table({name: content})) == [("Door", "Tür")]


FOLDER = {
    "app/locale/de/LC_MESSAGES/django.po": po(entry("Door", "Tür"), ""),
    "app/locale/en/LC_MESSAGES/django.po": po(entry("Door", ""), "en"),
    "app/locale/pt_BR/LC_MESSAGES/django.po": po(entry("Door", "Porta"), ""),
    "po/de.po": po(entry("Key", "Schlüssel"), "de_DE"),
    "web/messages.zh_TW.xlf": xliff_1(unit("Door", "門"), ""),
    "web/messages.xlf": xliff_1(unit("Door", ""), ""),
    ".venv/fr.po": po(entry("Door", "Porte"), "fr"),
}


def test_a_folder_of_several_languages_asks_which_is_meant(table):
    with pytest.raises(InputError, match=r"en into de, pt-BR, zh-Hant\. .*data.target_column=de"):
        list(table(FOLDER))
    with pytest.raises(InputError, match="None of them is fr"):
        list(table(FOLDER, known={"source": "English", "target": "French"}))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"target_column": "de"}, [("Door", "Tür"), ("Key", "Schlüssel")]),
        ({"known": {"target": "German"}}, [("Door", "Tür"), ("Key", "Schlüssel")]),
        ({"target_language": "por_Latn"}, [("Door", "Porta")]),
        ({"target_column": "zh-Hant"}, [("Door", "門")]),
        ({"source_column": "zh_TW", "target_column": "en"}, [("門", "Door")]),
        ({"source_column": "de", "target_column": "pt_BR"}, [("Tür", "Porta")]),
    ],
)
def test_each_language_of_a_folder_is_a_column(table, options, expected):
    assert list(table(FOLDER, **options)) == expected


def test_keys_are_replaced_by_their_text_in_the_source_language(table):
    texts = {"en": "Log in", "de": "Anmelden"}
    folder = {f"a.{code}.xlf": xliff_1(unit("app.in", text), code) for code, text in texts.items()}
    assert list(table(folder)) == [("Log in", "Anmelden")]


def test_training_knows_the_languages_of_a_folder_and_sees_its_changes(table, tmp_path):
    config = DataConfig(train_table=table(FOLDER).path, target_column="pt")
    before = sources.find(config).train
    assert sources.column_names(config, before) == {"source": "en", "target": "pt-BR"}
    (tmp_path / "po/pt_BR.po").write_text(po(entry("Key", "Chave"), ""), encoding="utf-8")
    assert sources.find(config).train.key != before.key


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"a.po": po('msgid "a\nmsgstr "b"')}, "a.po, line 6: this is no valid entry"),
        ({"a.po": po("#, fuzzy\n" + entry("a", "b"))}, "no approved translation from en to de"),
        ({"a.xlf": xliff_1(unit("a", "b\n<g>"))}, "a.xlf, line 2: this is not valid XML"),
        ({"a.xlf": '<!DOCTYPE x [<!ENTITY e "b">]>' + xliff_1(unit("a", "&e;"))}, "the entity e"),
        ({"a.xlf": "<tmx/>"}, "not XLIFF"),
        ({"a.txt": "", "b.pot": ""}, "has no catalogue"),
        ({"de.po": entry("a", "b"), "in.po": entry("a", "c")}, "in.po does not name its lang"),
    ],
)
def test_a_fault_is_named(table, contents, message):
    with pytest.raises(InputError, match=message):
        list(table(contents))


def test_what_a_glossary_forbids_is_no_pair(table):
    body = entry("Key", "Taste") + "#, forbidden, terminology\n" + entry("Door", "Tor")
    assert list(table({"a.po": po(body)})) == [("Key", "Taste")]
    body = unit("Key", "Taste") + unit("Door", "Tor", 'weblate-flags="forbidden, terminology"')
    assert list(table({"a.xlf": xliff_1(body)})) == [("Key", "Taste")]
