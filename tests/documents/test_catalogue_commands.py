"""The loop of a localiser through the commands: fill, correct, fill again, and score."""

import json

import pytest
from lxml import etree

from tests.documents import truth

DOG, HUND = "The dog sees a cat.", "Der Hund sieht eine Katze."
SLEEPS, SCHLAEFT = "The dog sleeps.", "Der Hund schläft."


def po(*pairs):
    return "".join(f'msgid "{source}"\nmsgstr "{target}"\n\n' for source, target in pairs)


@pytest.fixture
def locale(tmp_path):
    """A folder with approved translations into two languages."""
    for language, target in (("de", "Pst!"), ("fr", "Chut !")):
        (tmp_path / "locale" / language / "LC_MESSAGES").mkdir(parents=True)
        path = tmp_path / "locale" / language / "LC_MESSAGES" / "app.po"
        path.write_text(po((SLEEPS, target)), encoding="utf-8")
    return tmp_path / "locale"


def test_a_template_is_filled_and_then_corrected_in_place(cli, trained_run, locale, tmp_path):
    template, german = tmp_path / "app.pot", tmp_path / "de.po"
    plural = 'msgid "a dog"\nmsgid_plural "dogs"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    template.write_text(po((DOG, ""), (SLEEPS, "")) + plural)
    decode = ("decode", "--model", trained_run, "--output", german)
    cli(*decode, "--input", template)
    assert "Language: de" in german.read_text("utf-8")
    for expected in ((SCHLAEFT, True), ("Pst!", False)):
        found = [(each.string, each.fuzzy) for each in truth.messages(german.read_text("utf-8"))]
        assert found[:2] == [(HUND, True), expected]
        assert cli(*decode, "--input", german, "--memory", locale)[0] == 0


def test_xliff_is_a_document(cli, trained_run, tmp_path):
    unit = f'<unit id="a"><segment><source>{DOG}</source></segment></unit>'
    (tmp_path / "a.xlf").write_text(f'<xliff version="2.0"><file id="f">{unit}</file></xliff>')
    files = ("--input", tmp_path / "a.xlf", "--output", tmp_path / "de.xliff")
    cli("decode", "--model", trained_run, *files)
    root = etree.parse(tmp_path / "de.xliff").getroot()
    assert (root.get("trgLang"), root.findtext(".//target")) == ("de", HUND)
    assert root.findtext(".//notes/note").startswith("confidence 0.")


def test_a_folder_gives_the_references(cli, locale, tmp_path):
    (tmp_path / "out.txt").write_text("Chut !\n")
    flags = ("--reference", locale, "--target_column", "fr", "--format", "json")
    [row] = json.loads(cli("evaluate", *flags, tmp_path / "out.txt")[1])
    assert row["chrf"] == 100


def test_a_catalogue_in_the_source_language_is_not_overwritten(cli, trained_run, tmp_path):
    unit = f"<unit id='a'><segment><source>app.a</source><target>{DOG}</target></segment></unit>"
    content = f'<xliff version="2.0" srcLang="en" trgLang="en"><file id="f">{unit}</file></xliff>'
    (path := tmp_path / "en.xlf").write_text(content)
    code, _, error = cli("decode", "--model", trained_run, "--input", path, "--output", path)
    assert code and "Write to another file" in error and path.read_text() == content


def test_a_filled_catalogue_is_scored_entry_by_entry(cli, tmp_path):
    (tmp_path / "de.po").write_text(po((DOG, HUND), (SLEEPS, SCHLAEFT)), encoding="utf-8")
    drafts = po(("More", "Mehr"), (SLEEPS, SCHLAEFT)) + "#, fuzzy\n" + po((DOG, HUND))
    (tmp_path / "filled.po").write_text(drafts, encoding="utf-8")
    flags = ("--reference", tmp_path / "de.po", "--format", "json")
    [row] = json.loads(cli("evaluate", *flags, tmp_path / "filled.po")[1])
    assert row["chrf"] == 100


def test_two_catalogues_are_not_paired_by_position(cli, trained_run, tmp_path):
    first, second = tmp_path / "a.po", tmp_path / "b.po"
    first.write_text(po((DOG, HUND), (SLEEPS, SCHLAEFT)), encoding="utf-8")
    second.write_text(po((SLEEPS, SCHLAEFT), (DOG, HUND)), encoding="utf-8")
    code, _, error = cli("decode", "--model", trained_run, "--input", first, "--reference", second)
    assert code and f"give {second} for both" in error
