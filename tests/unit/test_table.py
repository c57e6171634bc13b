import re

import pytest

from dashboard.markup import code, quiet
from dashboard.table import Column
from results.wording import NOT_MEASURED

CASE = "tests/test_a.py::test_b[<b>]"


@pytest.mark.parametrize("html", [code(CASE), Column("Case", str, style="code").cell(CASE)], ids=["alone", "in a cell"])
def test_a_case_id_may_wrap_between_its_parts_and_stays_text(html):
    parts = [re.sub("</?(span|td)[^>]*>", "", part) for part in html.split("<wbr>")]
    assert parts == ["tests/", "test_a.py::", "test_b[&lt;b&gt;]"]


def test_a_missing_value_keeps_its_markup_in_a_column_of_code():
    assert quiet(NOT_MEASURED) in Column("Case", lambda _: None, style="code").cell(CASE)
