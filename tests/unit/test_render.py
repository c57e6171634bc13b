from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from farm.render.junit import junit
from farm.render.markdown import markdown
from results.rules.lines import Code
from results.rules.verdict import judge
from results.wording import line_ranges, percent
from tests.records import case, comparison, run, tries

nasty = st.lists(
    st.sampled_from(["`", "|", "\n", "\\", "<img src=x>", "![a](http://b)", "@all", "]]>", "\0", "\x1b", " ", "a"]),
    min_size=1,
).map("".join)


def report_of(op, message):
    old = tries(case("test_old"), "FF")
    return judge(run(), [comparison(tries(case(op=op, n=op), "FFFF", message) + old, old)], Code())


def test_markdown():
    assert markdown(report_of("mul", "1 != 2")) == (
        "### Kernelfarm: regressed (1 new failure; 1 finding already on the base)\n\n"
        "`lib at bbbbbbbbbb (Commit b) against aaaaaaaaaa`\n\n"
        "**New:** failure in `mul` on `nvidia`, 1 case\n\n"
        "- `tests/test_add.py::test_add[n=mul]`: `1 != 2`\n\n"
        "Reproduce: `kernelfarm run bbbbbbbbbb --base aaaaaaaaaa --device nvidia --jobs accuracy --ops mul "
        "--case 'tests/test_add.py::test_add[n=mul]'`\n\n"
        "| Op | Device | Accuracy | Speedup | Coverage |\n|---|---|---|---|---|\n"
        "| `add` | `nvidia` | 1 failed | – | – |\n| `mul` | `nvidia` | 1 failed | – | – |\n\n"
        "<details><summary>Already on the base</summary>\n\n- failure in `add` on `nvidia`, 1 case\n\n</details>\n\n"
    )


@given(nasty, nasty)
def test_a_librarys_text_stays_text(op, message):
    report = report_of(op, message)
    blocks = MarkdownIt().enable("table").parse(markdown(report))
    inline = [token for block in blocks for token in block.children or ()]
    assert not {"image", "link_open", "html_inline"} & {token.type for token in inline}
    assert not any("@" in token.content for token in inline if token.type == "text")
    assert sum(block.type == "td_open" for block in blocks) == 10
    assert ElementTree.fromstring(junit(report)).get("failures") == "1"


@pytest.mark.parametrize(
    ("part", "whole", "text"), [(9996, 10000, "99%"), (1, 10000, "1%"), (5, 5, "100%"), (0, 5, "0%"), (0, 0, "–")]
)
def test_percent_has_honest_edges(part, whole, text):
    assert percent(part, whole) == text


def test_line_ranges():
    assert line_ranges({9, 1, 2, 3, 7}) == "1-3,7,9"
