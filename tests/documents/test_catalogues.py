"""A PO file's language, and the messages that a memory has."""

import re

import pytest

from tests.documents import truth
from transformer import documents
from transformer.errors import InputError

TWO_FORMS = "nplurals=2; plural=(n != 1);"


def catalogue(language, translated="", rule=TWO_FORMS):
    header = f'msgid ""\nmsgstr "Language: {language}\\nPlural-Forms: {rule}\\n"\n\n'
    plural = 'msgid "a key"\nmsgid_plural "keys"\nmsgstr[0] ""\nmsgstr[1] ""\n\n'
    return f'{header}{plural}msgid "door"\nmsgstr "{translated}"\n'


@pytest.mark.parametrize("named", ["en", "en_US", ""])
@pytest.mark.parametrize(("language", "forms"), [("pl", 3), ("ja", 1), ("ar", 6), ("ron_Latn", 3)])
def test_the_target_language_counts_against_a_templates_header(named, language, forms):
    new = truth.translate(catalogue(named), "po", truth.upper, language)
    assert re.findall(r"Language: (\w*)", new) == [language]
    assert re.findall(r"nplurals=(\d)", new) == [str(forms)] and new.count("msgstr[") == forms


@pytest.mark.parametrize(("named", "translated"), [("pl", ""), ("pl_PL", "drzwi"), ("", "drzwi")])
def test_a_header_of_the_same_language_keeps_its_own_rule(named, translated):
    new = truth.translate(catalogue(named, translated), "po", truth.upper, "pl")
    assert TWO_FORMS in new and new.count("msgstr[") == 2


def test_two_languages_are_not_mixed_in_one_file():
    with pytest.raises(InputError, match="its Language is de, but --target_language is fr"):
        truth.translate(catalogue("de", "Tür"), "po", pytest.fail, "fr")


def test_the_plural_forms_of_another_language_are_not_taken_for_an_unknown_ones():
    with pytest.raises(InputError, match="no Plural-Forms"):
        truth.translate(catalogue("en"), "po", pytest.fail, "zzz")


@pytest.mark.parametrize(
    ("flag", "source", "target", "is_used"),
    [
        ("", "Stop.  Look\tleft.", "Halt, nach links!", True),
        ("", "<b>Stop</b> {a} or {a}", "{a}: Halt", True),
        ("python-brace", "Add {a}. Add {a} again.", "Zweimal {a}", True),
        ("c", "%s has %d", "%2$d bei %1$s", True),
        ("python", '<a href="%(u)s">%(n)d keys</a>', '%(n)d <a href="%(u)s">Stück</a>', True),
        ("", "{n, plural, other {# keys}}", "{n, plural, other {# Schlüssel}}", True),
        ("c", "%s has %d", "%d bei %s", False),
        ("c", "all of %s", "100% von %s", False),
        ("python", "%s has %d", "%2$d bei %1$s", False),
        ("python-brace", "Add {a}", "Dazu {b}", False),
        ("python-brace", "Add {a}", "Dazu {a} {", False),
    ],
)
def test_a_memorys_whole_message_is_used_if_its_directives_fit(flag, source, target, is_used):
    quoted = source.replace('"', '\\"').replace("\t", "\\t")
    entry = f'#, {flag or "no-c"}-format\nmsgid "{quoted}\\n"\nmsgstr ""\n'
    model = pytest.fail if is_used else truth.upper
    recall = {f"{source}\n": target}.get
    new = documents.rewrite(entry, "po", model, name="it", language="de", recall=recall).text
    assert (truth.messages(new)[0].string == f"{target}\n") == is_used
    assert not (truth.MSGFMT and truth.msgfmt_errors(new, "--use-fuzzy"))


def test_a_key_is_translated_from_its_default_text():
    entry = '#. Default: "Say \\"hi\\"&#8230;"\nmsgid "label_greet"\nmsgstr ""\n'
    assert truth.messages(truth.translate(entry, "po", truth.upper))[0].string == 'SAY "HI"…'


@pytest.mark.parametrize(("named", "expected"), [("", "pt"), ("en", "pt"), ("pt_BR", "pt_BR")])
def test_the_models_own_language_counts_where_none_is_given(named, expected):
    new = documents.rewrite(catalogue(named), "po", truth.upper, name="it", direction=("en", "pt"))
    assert re.findall(r"Language: (\w*)", new.text) == [expected]


@pytest.mark.parametrize(("named", "name"), [("fr", "a.po"), ("", "fr/LC_MESSAGES/a.po")])
def test_a_catalogue_of_a_third_language_is_not_filled_unasked(named, name):
    with pytest.raises(InputError, match="it is for fr, but the model writes de"):
        documents.rewrite(catalogue(named), "po", pytest.fail, name=name, direction=("en", "de"))


def test_the_folder_tells_the_language_of_translations_whose_header_does_not():
    def filled(folder):
        text = 'msgid "Yes"\nmsgstr "Sim"\n\nmsgid "No"\nmsgstr ""\n'
        name = f"locale/{folder}/LC_MESSAGES/a.po"
        return documents.rewrite(text, "po", truth.upper, name=name, direction=("en", "pt")).text

    assert "Language: pt_BR" in filled("pt_BR")
    with pytest.raises(InputError, match="it has translations, and its folder is en"):
        filled("en")
