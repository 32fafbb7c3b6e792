"""The content of MDX's components is Markdown, however it is indented."""

import pytest

from tests.documents import truth
from tests.documents.test_dialects import source_and_upper

COMPONENTS = """\
<Steps>
  <Step
    title="«first step»"
    icon={{ size: 2 }}
  >
    «pick a shell»
    - «the old one»
    - «the new one»

        «it is faster»
    ```sh
  make it

    make more
    ```
\t\t<Tip>«use **both** of them»</Tip>
      <Tip>«or none»</Tip>
  </Step>
</Steps>

<Code file="a.py" />

<Sample lang="js" />

«the end» <br />
«Is near»
"""


@pytest.mark.parametrize("kind", ["md", "mdx"])
def test_the_prose_in_components_is_translated_and_their_code_is_not(kind):
    source, expected = source_and_upper(COMPONENTS)
    assert truth.translate(source, kind, truth.upper, "de") == expected


def test_only_an_mdx_file_has_no_indented_code_and_no_blocks_of_html():
    source = (
        "<Note>\n    a\n</Note>\n\n    b\n\n<details>\n<summary>c</summary>\n- d\n- e\n</details>\n"
    )
    assert truth.lines_of(source, "mdx") == ["a", "b", "c", "d", "e"]
    assert truth.lines_of(source, "md") == ["a", "c", "- d - e"]


@pytest.mark.parametrize(
    "code",
    [
        "{/* an old note\n\nand another */}",
        '{items.map(item => (\n  <Card title="a b">\n    {item}\n  </Card>\n))}',
        "<Demo\n  code={`\n    if (a > b) go()\n\n    run it\n  `}\n/>",
        "<div>{`run it\n\nrun more`}</div>",
        "<>\n</>",
    ],
)
def test_javascript_is_copied(code):
    source = f"the start\n\n{code}\n\nthe end\n"
    assert truth.translate(source, "mdx", truth.upper) == f"THE START\n\n{code}\n\nTHE END\n"


def test_a_tag_that_closes_itself_hides_nothing_after_it():
    source = '<iframe src="a" />\n\n' + "<Card />\n\n" * 120 + "the end\n"
    assert truth.lines_of(source, "mdx") == ["the end"]


@pytest.mark.parametrize(
    ("source", "answer", "expected"),
    [
        ("Load data", "import des données", "impor&#116; des données"),
        ("<Tip>a</Tip>", "{go()} <Evil />", "<Tip>&#123;go()&#125; &lt;Evil /></Tip>"),
        ("See http://x.org now", "見る{x1}今", "見る[http\\://x.org](<http://x.org>)今"),
    ],
)
def test_what_the_model_writes_is_no_code_to_mdx(source, answer, expected):
    assert truth.translate(source, "mdx", lambda _: [answer]) == expected
