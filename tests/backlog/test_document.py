import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from cortexfs.backlog.task import read_tasks
from cortexfs.backlog.taskfile.document import Document
from cortexfs.backlog.taskfile.syntax import TaskFileError

HAND_MADE = """\
# 0 the backlog 🌙
owner: me  # 1
tasks:
    # 2
    -   paused: true  # 3
        id: 0012
        text: |  # 4
            Two
            lines # not a comment
        # 5
        depends_on:
        - 1e5  # 6
        # 7
        - no
        size: 3

    # 8
    - {id: b, text: "é # b", why: }  # 9
    -
      text: 'last'
      why:
# 10
after: [1, 2]
"""
SHAPES = [
    "",
    "# only a comment",
    "tasks:",
    "tasks: []  # none\nother: 1\n",
    "[]\n",
    "---\n",
    "- text: a",
    "tasks:\n- text: a\n...\n",
    '{"tasks": []}',
    '{"tasks": [{"text": "a"}]}',
    "[{text: a},]",
    "\ufefftasks:\r\n  - text: >\r\n      a\r\n\r\n",
    "shared: &s {template: x}\ntasks:\n  - <<: *s\n    text: a\n",
]
texts = st.text(min_size=1) | st.sampled_from(
    ["007", "1e10", "no", "null", "2030-01-31", "a: b", "a\n  b #c"]
)
values = st.none() | texts | st.lists(texts, max_size=2)
edits = st.tuples(
    st.integers(0, 2), st.sampled_from(["id", "text", "paused", "depends-on", "why", "x"]), values
)


def as_others_read(text):
    loaded = YAML(typ="safe", pure=True).load(text)
    return loaded["tasks"] if isinstance(loaded, dict) else loaded


@settings(max_examples=80)
@given(st.lists(edits, max_size=4), texts)
def test_any_edit_keeps_every_comment_and_reads_the_same_in_any_loader(changes, added):
    document = Document(HAND_MADE)
    for index, key, value in changes:
        if value is not None or len(document.rows[index]) > 1:
            document = document.changed({index: {key: value}})
            row = {k.replace("_", "-"): v for k, v in as_others_read(document.text)[index].items()}
            assert row.get(key) == value
    document = document.extended([{"text": added}])
    assert as_others_read(document.text)[3] == {"text": added}
    assert all(f"# {number}" in document.text for number in range(11))
    assert "        size: 3\n" in document.text


@pytest.mark.parametrize("text", SHAPES)
def test_every_shape_of_file_takes_new_rows_and_edits(text):
    document = Document(text).extended([{"id": "12345678", "text": "new"}, {"text": "newer"}])
    document = document.changed({0: {"status": "done", "template": None}})
    assert as_others_read(document.text)[-2]["id"] == "12345678"
    assert as_others_read(document.text)[0]["status"] == "done"
    assert ("\r\n" in text) == (document.text.count("\r\n") == document.text.count("\n") > 0)
    assert document.without(range(len(document.rows))).rows == []


def test_ids_and_dates_stay_text():
    ids = ["0012", "1e5", "12345678", "0x1F", "no", "2030-01-31", "1_000", "1:30", "1.10"]
    rows = "".join(f"- {{id: {id}, text: t, depends_on: [{id}], not_before: 2030-01-31}}\n" for id in ids)
    tasks = read_tasks(Document(rows)).values()
    assert [(task.id, task.depends_on, task.not_before) for task in tasks] == [
        (i, (i,), "2030-01-31") for i in ids
    ]


def test_a_row_moves_with_its_comments():
    document = Document(HAND_MADE)
    moved = Document("").extended([document.excerpt(1)])
    assert moved.text == 'tasks:\n  # 8\n  - {id: b, text: "é # b", why: }  # 9\n'
    assert "# 8" not in document.without([1]).text


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('- text: a\n- text: "b\n', "line 3"),
        ("- text: a\n  text: b\n", "line 2: `text` is given twice"),
        ("- id: a\n", "line 1: this task has no `text`"),
        ("- text: a\n  priority: urgent\n", "line 2: `priority` must be one of"),
        ("- text: a\n  not-before: soon\n", "line 2: 'soon' is not a date"),
        ("- {id: a, text: a}\n- {id: a, text: b}\n", "line 2: the id a is used twice"),
        ("- just text\n", "a task needs keys"),
        ("task: []\n", "expected `tasks:`"),
        ("- text: \0", "TASKS.yaml"),
        pytest.param("[" * 100_000, "nested more than", id="deep"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, complaint):
    with pytest.raises(TaskFileError, match=complaint):
        read_tasks(Document(text))
