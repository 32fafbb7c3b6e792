"""What a dialect adds to Markdown is copied, and the prose in and around it is translated."""

import functools
import re

import markdown
import pytest

from tests.documents import truth

BOXES = """\
!!! tip inline "«be quick»"

    «run now»

    - «or walk»

    ???+ note
        «type this»
        ```sh
        make it
        ```

=== "«bus»"
    «pay here»
=== "«tram»"

    «sit down»

        code

«the end»
"""


def source_and_upper(template):
    """Returns a text without its « and », and the same with their contents in capitals."""
    return re.sub("[«»]", "", template), re.sub("«(.*?)»", lambda x: x[1].upper(), template)


@pytest.mark.parametrize(
    "template",
    [
        BOXES,
        "> !!! note\n>\n>     «look up»",
        "- «one»\n\n    !!! note\n        «look up»\n- «two»",
        ":::tip «tip»\n«look up»\n:::\n\n::: warning «look out»\n«now»\n:::",
        ":::note[«a»]{.wide}\n«look up»\n:::",
        '::: {.callout-note title="a"}\n> «look up»\n:::',
        ":::{figure} map.png\n:width: 50%\n:name: the-map\n\n«a map»\n:::",
        ":::{code-block} python\nimport this\n\nprint(it)\n:::",
        "/// note | «look out»\n«now»\n///\n\n/// html | div.wide\n«now»\n///",
        "> [!tip]- «look out»\n> «now»\n\n> [!WARNING]\n> «now»",
        "import Tabs from '@theme/Tabs';\nimport {\n  a,\n} from 'b';\n\n«import the files»",
        "export const B = () => {\n  const a = 1;\n\n  return a*b;\n};\n\n«export default values»",
        "<Tabs\n  values={[{label: 'a b'}]}>\n\n«look up»\n\n</Tabs>",
        "«a» <span style={{color: 'red'}}>«red»</span> «word» {/* a note */}",
        "«one»\n{: .note}\n\n{::comment}\nnot\n\nthis\n{:/}\n\n* «two»\n{:toc}",
        "(my-label)=\n# «one» {-}\n\n% a comment\n\n\\newpage\n\n+++\n\n[TOC]",
        "%%\nnot\n\nthis\n%%\n\n«one» %%nor *this*%% «two» ^block-1\n\ndue:: next week",
        "\\begin{align}\na &= b \\\\\n\nc &= the\n\\end{align}\n\n\\[\nthe sum\n\\]",
        '--8<-- "my file.md"\n\n«one»\n*[UN]: United Nations\n\n<<< @/code/a.js',
        "+-----+-----+\n| one | two |\n+=====+=====+\n\nleft  right\n----  -----\none   two",
        "i. «one»\nii. «two»\n\n| «three»\n|   «four»\n\n«five»\n~ «six»",
        "«a» ==«marked»== «or» ^^«new»^^ «or» ||«hidden»|| «or» ==**«bold»**== «word»",
        "«a» [«small»]{.smallcaps} «word»^[«a note»] «or» :abbr[«this»]{title=x}",
        "![«a» *«map»*|300](m.png '«our town»') [«go»](a \"«far»\")",
        "| «a» |\n|-|\n| ![«a map»](m.png) |",
    ],
)
def test_only_the_prose_of_a_dialect_changes(template):
    source, expected = source_and_upper(template)
    assert truth.translate(source, "md", truth.upper) == expected


@pytest.mark.parametrize(
    "word",
    [
        *(
            ":smile:",
            ":+1:",
            ":material-account_box:{ .big }",
            "++ctrl+alt+del++",
            "H~2~O",
            "2^10^",
        ),
        *("[see @doe99, p. 3; @roe]", "@fig:map", "#to-do/home", "\\LaTeX", "{ref}`the map`"),
        *("`a`{.python}", "![](m.png){width=50%}", "[[Page#part]]", "[key](a){target=_blank}"),
    ],
)
def test_a_word_of_a_dialect_moves_whole_and_unread(word):
    source = f"see {word} now"
    assert truth.translate(source, "md", truth.reverse) == f"now {word} see"
    assert truth.lines_of(source, "md") in (["see {x1} now"], ["see <g1>key</g1> now"])


def test_ordinary_signs_are_prose():
    line = "Note: at 10:30:15, 2 + 2 = 4, and/or 5% (of it) is well-known."
    assert truth.lines_of(line, "md") == [line]


def test_python_markdown_finds_the_same_boxes_after_a_hostile_model():
    source = '!!! tip "Be quick"\n    Run now.\n\n    !!! note\n\n        Look up.\n\nThe end.\n'

    def boxes(text):
        page = truth.parsed(markdown.markdown(text, extensions=["admonition"]))
        return [(box.get("class"), len(box)) for box in page.iter("div", "body")]

    for seed in range(30):
        new = truth.translate(source, "md", functools.partial(truth.hostile, seed=seed))
        assert new != source and boxes(new) == boxes(source)


def test_an_image_keeps_the_target_that_its_description_names():
    new = truth.translate("![a map]\n\n[a map]: m.png", "md", lambda _: ["Karte ] (x)"])
    image = truth.parsed(truth.rendered(new)).find(".//img")
    assert image.get("src") == "m.png" and image.get("alt").startswith("Karte")
