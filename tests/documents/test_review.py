"""The notes in a catalogue that we have filled, and a second run on it."""

import re
import shutil
import subprocess

import pytest
from lxml import etree

from benchmarks import scripted
from tests.documents import truth
from transformer.translation.memory.store import Layout, Memory

SOURCES = ["Open the door", "Shut the door", "Lock the door", "Paint the door"]
HEADER = 'msgid ""\nmsgstr "Content-Type: text/plain; charset=UTF-8\\n"\n\n'
PO = HEADER + "".join(f'#. A hint.\nmsgid "{source}"\nmsgstr ""\n\n' for source in SOURCES)
XLIFF_1 = '<xliff version="1.2"><file><body>%s</body></file></xliff>' % "".join(  # noqa: UP031
    f'\n<trans-unit id="{source}" approved="no">\n <source>{source}</source>\n</trans-unit>'
    for source in SOURCES
)
XLIFF_2 = '<xliff version="2.0"><file><unit id="u">%s</unit></file></xliff>' % "".join(  # noqa: UP031
    f"\n <segment><source>{source}</source></segment>" for source in SOURCES
)


@pytest.fixture(scope="module")
def fill():
    """Translates with a model that puts a word before its source."""
    words = []
    translator = scripted.translator(lambda text, _: f"{words[-1]} {text}")

    def fill(text, word="Eins", language="de", **options):
        words.append(word)
        kind = "xlf" if text.startswith("<") else "po"
        return translator.translate_document(text, kind, target_language=language, **options)

    return fill


def entries(text):
    """Returns each translation, and whether it is marked, as Babel or lxml reads them."""
    if not text.startswith("<"):
        return [(message.string, message.fuzzy) for message in truth.messages(text)]
    return [
        (target.text, (target.get("state") or target.getparent().get("state")) != "translated")
        for target in etree.fromstring(text).iter("target")
    ]


@pytest.mark.parametrize("template", [PO, XLIFF_1, XLIFF_2], ids=["po", "1.2", "2.0"])
def test_a_second_run_redoes_only_what_is_ours_and_still_marked(fill, template):
    first = fill(template, memory={"Open the door": "Auf"})
    assert entries(first) == [("Auf", False), *((f"Eins {x}", True) for x in SOURCES[1:])]
    assert len(re.findall(r"confidence [01]\.\d\d", first)) == 4 and "from the memory" in first
    assert fill(first, memory={"Open the door": "Auf"}) == first

    edited = first.replace("Eins Shut the door", "Zu?")  # A person leaves it marked.
    memory = {"Open the door": "Offen", "Shut the door": "Nein", "Lock the door": "Abschließen"}
    second = fill(edited, "Zwei", memory=memory)
    assert entries(second) == [
        *[("Auf", False), ("Zu?", True), ("Abschließen", False), ("Zwei Paint the door", True)]
    ]
    assert second.count("confidence") == 4 and second.count("from the memory") == 2

    approved = re.sub("#, fuzzy\n", "", second)
    approved = re.sub('"(initial|needs-review-translation)"', '"final"', approved)
    assert fill(approved, "Drei", memory=dict.fromkeys(SOURCES, "Nie")) == approved


@pytest.mark.parametrize("template", [PO, XLIFF_1], ids=["po", "xliff"])
def test_a_note_has_the_confidence_and_the_doubts_of_the_line(template):
    translator = scripted.translator(lambda *_: "na ja " * 30)
    kind = "po" if template is PO else "xlf"
    new = translator.translate_document(template, kind, target_language="de")
    [[best]] = translator.search(SOURCES[:1])
    note = rf"confidence {best.confidence:.2f}, checksum \w+\W+(transformer: )?doubts: "
    assert best.doubts and re.search(note + ", ".join(best.doubts), new)


@pytest.mark.skipif(not shutil.which("msgmerge"), reason="gettext is not installed")
def test_our_marks_survive_msgmerge_and_its_own_are_respected(fill, tmp_path):
    (tmp_path / "de.po").write_text(fill(PO))
    (tmp_path / "new.pot").write_text(PO.replace("Lock the door", "Lock the doors"))
    command = ["msgmerge", "--quiet", "--previous", "--width=20", "de.po", "new.pot"]
    new = fill(subprocess.check_output(command, cwd=tmp_path, text=True), "Zwei")
    assert [text.split()[0] for text, _ in entries(new)] == ["Zwei", "Zwei", "Eins", "Zwei"]
    assert new.count("#. A hint.") == 4 and not truth.msgfmt_errors(new, "--use-fuzzy")


def plural(*forms, flags="c-format"):
    targets = "".join(f'msgstr[{index}] "{form}"\n' for index, form in enumerate(forms))
    return f'#, {flags}\nmsgid "%d key"\nmsgid_plural "%d keys"\n{targets}\n'


def test_a_persons_plural_forms_are_never_redone(fill):
    second = fill(fill(HEADER + plural("%d Taste", "")), "Zwei")
    assert entries(second) == [(("%d Taste", "Zwei %d keys"), True)]
    draft = fill(HEADER + plural("%d Taste", "", flags="fuzzy, c-format"))
    assert entries(draft) == [(("%d Taste", ""), True)]


def test_a_catalogue_as_the_memory_tells_contexts_forms_and_line_breaks(fill, tmp_path):
    def catalogue(*targets):
        keys = ['msgctxt "verb"\nmsgid "Open"', 'msgctxt "state"\nmsgid "Open"', 'msgid "Up\\nnow"']
        return "".join(f'{key}\nmsgstr "{x}"\n\n' for key, x in zip(keys, targets, strict=True))

    forms = ("%d klucz", "%d klucze", "%d kluczy")
    memory = tmp_path / "pl.po"
    memory.write_text(catalogue("Otwórz", "Otwarty", "Już\\nwstań") + plural(*forms), "utf-8")
    template = HEADER + catalogue("", "", "") + plural("", "") + 'msgid "Open"\nmsgstr ""\n'
    assert entries(fill(template, language="pl", memory=memory)) == [
        *[("Otwórz", False), ("Otwarty", False), ("Już\nwstań", False), (forms, False)],
        ("Otwarty", True),  # It has no context, and the memory's contexts disagree.
    ]


def entry(target, context=None, source="May"):
    return (f'msgctxt "{context}"\n' if context else "") + f'msgid "{source}"\nmsgstr "{target}"\n'


@pytest.mark.parametrize(
    ("catalogues", "context", "expected"),
    [
        ([entry("maja", "in a date")], "in a date", ("maja", False)),
        ([entry("maj")], "in a date", ("maj", True)),
        ([entry("maja", "in a date")], None, ("maja", True)),
        ([entry("maja", "in a date")], "verb", ("maja", True)),
        ([entry("maj"), entry("maja", "in a date")], None, ("maj", False)),
        ([entry("maj"), entry("maja", "in a date")], "verb", ("maj", True)),
        ([entry("maj"), entry("maj")], None, ("maj", False)),
        ([entry("maj"), entry("może")], None, ("może", True)),
    ],
)
def test_a_match_is_approved_only_in_its_own_context(fill, tmp_path, catalogues, context, expected):
    for index, content in enumerate(catalogues):
        (tmp_path / f"{index}.po").write_text(content, "utf-8")
    new = fill(HEADER + entry("", context), language="pl", memory=tmp_path)
    assert entries(new) == [expected]
    assert ("doubts: adapted from the memory" in new) == expected[1]


def test_a_line_gets_the_translation_that_has_no_context(tmp_path):
    (tmp_path / "pl.po").write_text(entry("maj") + entry("maja", "in a date"))
    assert Memory.read(tmp_path / "pl.po", Layout(), {}).exact("May").target == "maj"


def test_a_tables_pair_does_not_approve_one_of_several_meanings(fill):
    template = HEADER + entry("") + entry("", "verb") + entry("", "menu", "Help")
    new = fill(template, memory={"May": "Mai", "Help": "Hilfe"})
    assert entries(new) == [("Mai", False), ("Mai", True), ("Hilfe", False)]


@pytest.mark.parametrize(("language", "is_marked"), [("pt_PT", False), ("pt_BR", True)])
def test_a_match_from_another_region_is_marked(fill, tmp_path, language, is_marked):
    header = 'msgid ""\nmsgstr "Plural-Forms: nplurals=2; plural=n != 1;\\n"\n'
    (tmp_path / "pt.po").write_text(header + entry("maio") + plural("%d tecla", "%d teclas"))
    template = HEADER.replace('\\n"', f'\\nLanguage: {language}\\n"') + entry("") + plural("", "")
    new = fill(template, language=language, memory=tmp_path / "pt.po")
    [single, (forms, are_marked)] = entries(new)
    assert single == ("maio", is_marked) and are_marked == is_marked
    assert forms == ("%d tecla", "%d teclas", "%d teclas")  # The second is for millions.


def test_in_xliff_a_meaning_is_a_context_but_an_id_is_not(fill, tmp_path):
    def xliff(*units):
        body = "".join(
            f'<trans-unit id="{name}"><source>May</source>{rest}</trans-unit>'
            for name, rest in units
        )
        return f'<xliff version="1.2"><file><body>{body}</body></file></xliff>'

    (tmp_path / "de.xlf").write_text(xliff(("a", "<target>Mai</target>")))
    template = xliff(("b", ""), ("c", '<note from="meaning">verb</note>'))
    assert entries(fill(template, memory=tmp_path / "de.xlf")) == [("Mai", False), ("Mai", True)]


@pytest.mark.parametrize(("language", "is_marked"), [("de", False), ("pl", True)])
def test_one_pair_approves_only_one_plural_form(fill, language, is_marked):
    memory = {"%d key": "%d a", "%d keys": "%d b"}
    [(forms, fuzzy)] = entries(fill(HEADER + plural("", ""), language=language, memory=memory))
    assert forms[:2] == ("%d a", "%d b") and fuzzy == is_marked


def test_an_xliff_memory_keeps_the_places_of_its_codes(fill, tmp_path):
    unit = '<xliff><file><body><trans-unit id="a"><source><x id="%s"/> of <g id="%s">all</g>'
    unit += "</source>%s</trans-unit></body></file></xliff>"
    target = '<g id="%s">alle</g>s <x id="%s"/></target>'
    (tmp_path / "de.xlf").write_text(unit % ("a", "b", "<target>" + target % ("b", "a")))
    new = fill(unit % ("7", "8", ""), memory=tmp_path / "de.xlf")
    assert '"exact-match">' + target % ("8", "7") in new


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Size:", "Größe:"),
        ("Size…", "Größe…"),
        ("Find", "Suchen"),
        ("Find...", "Suchen..."),
        ("Size?", None),
    ],
)
def test_a_final_colon_or_ellipsis_does_not_prevent_a_match(line, expected):
    match = Memory({"Size": "Größe", "Find…": "Suchen …"}).exact(line)
    assert (match and match.target) == expected


def test_a_match_that_had_to_be_adapted_is_marked(fill):
    new = fill(HEADER + 'msgid "Size:"\nmsgstr ""\n', memory={"Size": "Größe"})
    assert entries(new) == [("Größe:", True)]
