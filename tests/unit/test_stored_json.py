import json

from hypothesis import example, given
from hypothesis import strategies as st

from results.store.database import parse_json

TEXT = st.text(st.characters(exclude_categories=()))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner),
    max_leaves=10,
)


@given(VALUES)
@example({"caf\udce9.py": "\ud83d"})
@example([float("nan"), -float("inf"), -0.0, 5e-324, 10**40])
@example(json.loads("[" * 300 + "]" * 300))
def test_stored_json_reads_as_with_the_standard_parser(value):
    text = json.dumps(value)
    assert repr(parse_json(text)) == repr(parse_json(text.encode())) == repr(json.loads(text))
