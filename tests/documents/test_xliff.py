"""XLIFF documents, as lxml reads them after a fake translator."""

import pytest
from lxml import etree

from tests.documents import truth
from transformer import documents
from transformer.errors import InputError

ONE = """<?xml version='1.0' encoding='UTF-8'?>
<!-- Written by hand. -->
<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2" xmlns:my="urn:my">
 <file original="app" source-language="en" datatype="html" my:kind='a>b'>
  <body>
   <trans-unit id="pair">
    <source>Save <g id="1">the <![CDATA[old]]> file</g> as <x id="2"/> &amp; quit</source>
    <note>A button.</note>
   </trans-unit>
   <trans-unit id="native"><source>See <bpt id="1">&lt;b></bpt>it<ept id="1">&lt;/b></ept> in
      <mrk mtype="protected">Blue Moon</mrk> now</source><target state="new"/></trans-unit>
   <trans-unit id="angular"><source>Hi <x id="START_LINK"/>dear <x id="INTERPOLATION"/><x
     id="CLOSE_LINK"/> there</source></trans-unit>
   <trans-unit id="symfony"><source>Log out</source><target>__Log out</target></trans-unit>
   <trans-unit id="segments"><source>Go on. Stop.</source><seg-source><mrk mtype="seg" mid="0">Go
     on.</mrk> <mrk mtype="seg" mid="1">Stop.</mrk></seg-source></trans-unit>
   <trans-unit id="literal"><source>Type {x1} in <x id="1"/></source></trans-unit>
   <trans-unit id="done"><source>Door</source><target>Tür</target></trans-unit>
   <trans-unit id="draft"><source>Key</source><target state="new">Taste?</target></trans-unit>
   <trans-unit id="blank"><source>The</source><target state="final"></target></trans-unit>
   <group translate="no">
    <trans-unit id="name"><source>Brand</source></trans-unit>
    <trans-unit id="yes" translate="yes"><source>Motto</source></trans-unit>
   </group>
  </body>
 </file>
</xliff>
"""
TWO = """<x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en">
 <x:file id="f">
  <x:unit id="u">
   <x:originalData><x:data id="d">%s</x:data></x:originalData>
   <x:segment id="pair" state="initial" subState="my:new">
    <x:source>Save <x:pc id="1">the file</x:pc> as <x:ph id="2" dataRef="d"/></x:source>
   </x:segment>
   <x:ignorable><x:source> </x:source></x:ignorable>
   <x:segment id="spans"><x:source>See <x:sc id="3"/>it<x:ec startRef="3"/> in <x:sm id="4"
     translate="no"/>Blue Moon<x:em startRef="4"/> now</x:source></x:segment>
   <x:segment id="done"><x:source>Door</x:source><x:target>Tür</x:target></x:segment>
  </x:unit>
  <x:unit id="n" translate="no"><x:segment id="name"><x:source>Brand</x:source></x:segment></x:unit>
 </x:file>
</x:xliff>
"""


def shown(element):
    """Returns an element's content, with each code as its name and id."""
    inner = (
        f"[{etree.QName(x).localname}{x.get('id', '')} {shown(x)}]{x.tail or ''}" for x in element
    )
    return " ".join(((element.text or "") + "".join(inner)).split())


def targets(text):
    root = etree.fromstring(text.encode())
    return {target.getparent().get("id"): target for target in root.iter("{*}target")}


def test_xliff_1_gets_targets_with_the_codes_of_their_sources():
    new = truth.translate(ONE, "xlf", truth.upper, "pt_BR")
    assert {name: shown(target) for name, target in targets(new).items()} == {
        "pair": "SAVE [g1 THE OLD FILE] AS [x2 ] & QUIT",
        "native": "SEE [bpt1 <b>]IT[ept1 </b>] IN [mrk Blue Moon] NOW",
        "angular": "HI [xSTART_LINK ]DEAR [xINTERPOLATION ][xCLOSE_LINK ] THERE",
        "symfony": "LOG OUT",
        "segments": "[mrk GO ON.] [mrk STOP.]",
        "yes": "MOTTO",
        "literal": "TYPE {x1} IN [x1 ]",
        "done": "Tür",
        "draft": "Taste?",
        "blank": "",
    }
    assert targets(new)["pair"].get("state") == "needs-review-translation"
    assert 'target-language="pt-BR"' in new


def test_xliff_2_gets_targets_with_the_codes_of_their_sources():
    new = truth.translate(TWO, "xliff", truth.reverse)
    assert {name: shown(target) for name, target in targets(new).items()} == {
        "pair": "[ph2 ] as [pc1 file the] Save",
        "spans": "now [sm4 ]Blue Moon[em ] in [sc3 ]it[ec ] See",
        "done": "Tür",
    }
    assert 'trgLang="de"' in new and "subState" not in new


def test_all_that_is_not_a_target_stays_as_it_was_written():
    old = '<xliff version="1.2"><file\ttarget-language=\'de\'><!-- é --><body><trans-unit id="a" >'
    old += "\r\n\t<source>&#68;og</source>%s<?keep it?></trans-unit ></body></file></xliff>"
    target = '\r\n\t<target state="needs-review-translation" state-qualifier="mt-suggestion">DOG'
    assert truth.translate(old % "", "xlf", truth.upper) == old % f"{target}</target>"


@pytest.mark.parametrize("text", [ONE, TWO])
@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_model_writes_is_text(text, seed):
    def codes(element):
        return sorted((x.tag, x.items()) for x in element.iterdescendants())

    new = truth.translate(text, "xlf", lambda lines: truth.hostile(lines, seed))
    for target in targets(new).values():
        *_, source = target.getparent().iterchildren("{*}source", "{*}seg-source")
        assert codes(target) == codes(source)


def unit(source, target):
    return (
        f"<trans-unit id='{source}'><source>{source}</source><target>{target}</target></trans-unit>"
    )


def in_file(units, language):
    return f"<xliff><file target-language='{language}'><body>{units}</body></file></xliff>"


def test_copies_are_untranslated_unless_they_are_short_and_few():
    template = in_file(unit("Ok", "Ok") + unit("Door", "Door"), "en")
    assert [x.text for x in targets(truth.translate(template, "xlf", truth.upper)).values()] == [
        *("OK", "DOOR")
    ]
    finished = in_file(unit("Ok", "Ok") + unit("Door", "Tür"), "de")
    assert truth.translate(finished, "xlf", pytest.fail) == finished


@pytest.mark.parametrize(
    ("text", "language", "message"),
    [
        (in_file(unit("Door", "Tür"), "de"), "fr", "its target-language is de, but"),
        (TWO, None, "Give --target_language"),
        (
            '<!DOCTYPE a [<!ENTITY e SYSTEM "a.txt">]>' + in_file(unit("&e;", ""), ""),
            "de",
            "entity",
        ),
        (
            '<!DOCTYPE xliff SYSTEM "a.dtd">' + in_file(unit("a&nbsp;b", ""), ""),
            "de",
            "entity nbsp",
        ),
        (in_file("\n<trans-unit/>", ""), "de", "line 2: this <trans-unit> has no <source>"),
        (in_file("<group>" * 200, ""), "de", "nested more than 100"),
    ],
)
def test_a_fault_is_refused_before_any_work(text, language, message):
    with pytest.raises(InputError, match=message):
        documents.translate(text, "xlf", pytest.fail, name="it", language=language)


def test_a_catalogue_in_the_source_language_gives_the_text_of_its_keys():
    units = unit("app.in", "Log in").replace("<target", "<target state='final'") + unit("Go", "Go")
    english = in_file(units, "en").replace("<file", "<file source-language='en'")
    new = targets(truth.translate(english, "xlf", truth.upper))
    assert {key: target.text for key, target in new.items()} == {"app.in": "LOG IN", "Go": "GO"}
    assert new["app.in"].get("state") == "needs-review-translation"
    left = targets(truth.translate(english, "xlf", lambda lines: [" "] * len(lines)))["app.in"]
    assert (left.text, left.get("state")) == ("Log in", "needs-translation")


def test_a_target_that_a_person_has_begun_is_left_and_counted():
    marked = '<mrk mtype="seg" mid="0">%s</mrk><mrk mtype="seg" mid="1">%s</mrk>'
    begun = unit("a", marked % ("Los.", ""))
    begun = begun.replace(
        "<target>", f"<seg-source>{marked % ('Go.', 'Stop.')}</seg-source><target>"
    )
    text = in_file(begun, "de")
    new, [paragraph] = documents.rewrite(text, "xlf", pytest.fail, name="it")
    assert new == text and paragraph.is_left and paragraph.source == "Stop."
