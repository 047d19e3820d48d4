import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.slack import markup

PIECES = st.sampled_from(
    ["<!channel>", "&amp;", "<@U1|x>", ">", "\n", "\U0001f600" * 700, "&" * 400, "a" * 1700]
)


@given(st.lists(PIECES | st.text(max_size=5), max_size=12).map("".join))
def test_any_text_goes_out_whole_inert_and_within_the_limit(text):
    escaped = [markup.escape(piece) for piece in markup.split(text)]
    assert "".join(map(markup.plain, escaped)) == text
    assert not any("<" in each or len(each.encode("utf-16-le")) > 2 * markup.MAX_LENGTH for each in escaped)


@pytest.mark.parametrize(
    ("sent", "typed"),
    [
        ("fix <http://setup.py|setup.py>", "fix setup.py"),
        ("<https://example.com/?a=1&amp;b=2>", "https://example.com/?a=1&b=2"),
        ("<https://example.com|the docs>", "the docs (https://example.com)"),
        ("<!here> <#C1|general> <@U2>", "@here #general @U2"),
        ("a &lt; b &amp;&amp; &amp;lt;", "a < b && &lt;"),
    ],
)
def test_the_agent_gets_what_the_user_typed(sent, typed):
    assert markup.plain(sent) == typed
