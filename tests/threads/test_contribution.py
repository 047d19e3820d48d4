import pytest
from hypothesis import given
from hypothesis import strategies as st

from cortexfs.threads.artifact import joined
from cortexfs.threads.contribution import Contribution
from cortexfs.threads.notices import read_decision

MARKER = "[APPROVED]"
LINES = st.lists(st.sampled_from([MARKER, "```", "> " + MARKER, "notes", "", "not " + MARKER]))


@pytest.mark.parametrize(
    "text",
    [
        "[APPROVED]",
        "Fine.\n\n**[APPROVED]**\n",
        "  _[APPROVED]_  ",
        "Fine.\r\n[APPROVED]\r\n",
        "```\ncode\n```\n[APPROVED]",
        "- The tests pass.\n  All of them.\n[APPROVED]",
        "```inline``` code\n[APPROVED]",
        "\n    [APPROVED]",
        "Fine.\n    [APPROVED]",
        "1. ```\n   code\n   ```\n[APPROVED]",
        "<think>\nAll is well.\n</think>\n[APPROVED]",
        "<think>All is well.</think>[APPROVED]",
        "<!-- a note -->\nThe `<think>` tag is parsed well.\n\n    code\n\n[APPROVED]",
        "<pre><code>\n3 passed\n</code></pre>\n[APPROVED]",
        "It escapes `<pre>`, ``<!--`` and <code>a</code>. <!-- <pre> -->\n[APPROVED]",
        "```html\n<blockquote>\n```\n[APPROVED]",
        "A stray </pre> or ` or --> in <preview>.\n\n[APPROVED]",
        "It now escapes <pre> and <script> tags.\n\n[APPROVED]",
        "It keeps <code> as in <code>a</code>, and returns Option<S>\n[APPROVED]",
        "The stray ` is gone.\n[APPROVED]",
        "Both ``a`b`` and ``` are parsed.\n[APPROVED]\n\nSee `a`.",
        "Is <ul> closed? Yes.</think>\n[APPROVED]",
    ],
)
def test_a_marker_on_its_own_line_counts(text):
    assert Contribution("", "", (text,)).gives(MARKER)
    assert Contribution("earlier\n", "earlier\n" + text, ("",)).gives(MARKER)


@pytest.mark.parametrize(
    "text",
    [
        "I cannot give [APPROVED] yet",
        "> [APPROVED]",
        '"[APPROVED]"',
        "`[APPROVED]`",
        "~~[APPROVED]~~",
        "* [APPROVED]",
        "```\n[APPROVED]\n```",
        "~~~text\n[APPROVED]",
        "````\n```\n[APPROVED]\n```\n````",
        "- an example:\n  ```\n  [APPROVED]\n  ```",
        "1. ```\n   [APPROVED]\n   ```",
        "```\n- ```\n[APPROVED]\n```",
        "Not ready. Once it is, I will write:\n\n    [APPROVED]",
        "Not ready. Once it is, I will write:\n\n\tVerdict\n\t[APPROVED]",
        "<think>\n[APPROVED]\nNo, wait.\n</think>\nRejected.",
        "Perhaps\n[APPROVED]\n</think>\nRejected.",
        "```\n</think>\n[APPROVED]\n```",
        "1. Mend the test. Then I will answer:\n   [APPROVED]",
        "- Once it is mended I will write\n\n  [APPROVED]",
        "Perhaps\n[APPROVED]\nNo, wait.</think>\nRejected.",
        "```python\n    ```\n    [APPROVED]\n    ```\n```",
        "Rejected.\n<!--\n[APPROVED]\n-->",
        "Rejected. <!-- later:\n[APPROVED]\n-->",
        "<!-- one --> <!-- two\n[APPROVED]\n-->",
        "<pre>\n[APPROVED]\n</pre>",
        "It printed <CODE class='log'>\n\n[APPROVED]\n</CODE>",
        "<blockquote\n  cite='x'>\n[APPROVED]",
        "<blockquote>\n<blockquote>a</blockquote>\n[APPROVED]\n</blockquote>",
        "<blockquote>\n```\n</blockquote>\n```\n[APPROVED]\n</blockquote>",
        "<pre>a <!-- </pre> -->\n[APPROVED]\n</pre>",
        "<pre>\n</think>\n[APPROVED]\n</pre>",
        "<pre>\n<!-- a -->[APPROVED]\n</pre>",
        "<code>not</code> [APPROVED]",
        "<del>\n[APPROVED]\n</del>",
        "Well. <thinking>\n[APPROVED]\n</thinking>",
        "I will write `\n[APPROVED]\n` once it is mended.",
        "Perhaps\n[APPROVED]\nNo, <code> is not escaped.\n</think>\nRejected.",
        "It printed <pre>a\n[APPROVED]\n\n    b</pre> and stopped.",
        "Well. <think>perhaps\n[APPROVED]",
    ],
)
def test_a_marker_inside_other_text_is_only_mentioned(text):
    said = Contribution("", "", (text,))
    assert said.mentions(MARKER)
    assert not said.gives(MARKER)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("[APPROVED]\n", "[APPROVED]\nmore\n"),
        ("a\n[APPROVED]\nb\n", "b\n[APPROVED]\nrewritten\n"),
        ("```\n[APPROVED]\n```\n", "[APPROVED]\n"),
        ("not ", "not [APPROVED]\n"),
        ("```\nold\n```\n", "```\n[APPROVED]\n```\n"),
    ],
)
def test_a_marker_that_the_step_did_not_give_never_counts(before, after):
    assert not Contribution(before, after, ("",)).gives(MARKER)


def test_a_marker_may_itself_be_a_list_item():
    assert Contribution("", "", ("- [x] Tests\n- [x] Approved",)).gives("- [x] Approved")


def test_a_marker_counts_in_a_rewritten_artifact_and_an_old_one_under_the_artifact_scope():
    assert Contribution("findings\n", "All mended.\n[APPROVED]\n", ("",)).gives(MARKER)
    assert Contribution("[APPROVED]\n", "[APPROVED]\n", ("",)).gives(MARKER, whole_artifact=True)


@given(LINES, st.data())
def test_no_reordering_or_deletion_of_old_lines_approves(lines, data):
    kept = data.draw(st.permutations(lines))[: data.draw(st.integers(0, len(lines)))]
    before, after = ("".join(f"{line}\n" for line in side) for side in (lines, kept))
    assert not Contribution(before, after, ("",)).gives(MARKER)


@given(st.text(), st.lists(st.text()))
def test_joining_branches_keeps_everything_and_can_be_repeated(text, additions):
    whole = joined(text, additions)
    assert whole.startswith(text)
    assert all(added.strip() in whole for added in additions)
    assert joined(whole, additions) == whole


def test_only_a_plain_yes_approves():
    assert all(read_decision(text).approved for text in ["yes", " Approve. ", "approved: ship it"])
    assert not any(read_decision(text).approved for text in ["yes, but fix it", "no", "", "approve nothing"])
