import pytest

BASE = """\
You are ${role:-a helper}.
@block(rules)
Be brief.
@endblock
@if(strict)
No guessing.
@if(!lenient)
Really.
@endif
@endif
@block(end)Bye.@endblock
"""


def directive(files, text, **others):
    for name, content in {"a": text, **others}.items():
        files.write(f"prompts/directives/{name.replace('__', '/')}.md", content)
    files.agent("a", directive="file:a.md")
    return files.library.load("agent", "a")


def test_fills_variables_and_conditions(files):
    child = "---\nextends: base.md\nrole: 007\nstrict: no\ntags: [a, b]\n---\n"
    child += "@fill(rules)\nAs ${role}, cite.\n@endfill\n"
    loaded = directive(files, child, templates__base=BASE, base="The one in templates/ wins.")
    assert loaded.value.directive == "You are 007.\nAs 007, cite.\nNo guessing.\nReally.\nBye."
    assert loaded.problems == ()


def test_the_nearest_file_of_a_chain_wins(files):
    middle = "---\nextends: base.md\nrole: middle\n---\n@fill(rules)\n@block(inner)\nM\n@endblock\n@endfill\n"
    middle += "@fill(end)Middle's end.@endfill"
    child = "---\nextends: middle.md\nrole: child\n---\n@fill(inner)\nC\n@endfill\n"
    loaded = directive(files, child, middle=middle, base=BASE)
    assert loaded.value.directive == "You are child.\nC\nMiddle's end."


@pytest.mark.parametrize(
    "text", ["Use ${HOME} and @if(x)", "---\nA rule, not frontmatter\n---\n${x}", "---\n${x}"]
)
def test_a_file_without_frontmatter_stays_as_written(files, text):
    assert directive(files, text).value.directive == text


def test_a_value_is_never_expanded_again(files):
    assert directive(files, '---\na: "${b} @endif"\nb: x\n---\n${a}').value.directive == "${b} @endif"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("---\nextends: b.md\n---\n", "b.md:2: extends: these files extend one another in a cycle"),
        (
            "---\nx: 1\nextends: none.md\n---\n",
            "a.md:3: extends: there is no prompts/directives/templates/none.md",
        ),
        ("---\nextends: ../../../home.json\n---\n", "lies outside prompts/"),
        ("---\nx: 1\n---\n\n@if(x)\ntext\n", "a.md:5: @if(x) is never closed"),
        ("---\nx: 1\n---\n@block(b)\n@endif\n", "a.md:5: @endif has no @if to close"),
        ("---\nx: 1\ny: a: b\n---\n", "a.md:3: the frontmatter is not valid YAML"),
        ("---\nx: 1\nx: 2\n---\n", "a.md:3: `x` appears twice"),
        ("---\nx: 1\n---\n@if(x)\na\n@else\nb\n@endif\n", "a.md:6: there is no @else"),
        ("---\nextends: [a.md]\n---\n", "must name one file"),
        pytest.param(
            f"---\nx: {'a' * 50_000}\n---\n" + "${x}" * 1000, "expands to more than 4 MiB", id="large"
        ),
    ],
)
def test_errors(files, text, expected):
    loaded = directive(files, text, b="---\nextends: a.md\n---\n")
    assert loaded.value is None
    assert expected in str(loaded.problems[0])


def test_text_that_would_be_lost_is_a_warning(files):
    child = (
        "---\nextends: base.md\n---\nStray.\n@fill(rule)\nx\n@endfill\n@fill(end)${nobody} {{input}}@endfill"
    )
    messages = "\n".join(map(str, directive(files, child, base=BASE).problems))
    for expected in (
        "outside @fill",
        'did you mean "rules"?',
        "${nobody} is not set",
        "{{input}} is not a variable",
    ):
        assert expected in messages


@pytest.mark.parametrize(
    ("name", "expected"),
    [("codr.md", 'did you mean "coder.md"?'), ("../../home.json", "outside"), ("/notes.md", "outside")],
)
def test_a_file_reference_must_exist_inside_prompts(files, name, expected):
    files.agent("a", directive=f"file:{name}")
    message = files.refusal(lambda library: library.agent("a"))
    assert "a.json:3: directive:" in message
    assert expected in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("---\nextends:base.md\n---\n", "a.md:2: the file is taken as written"),
        ("---\nx: 1\n@fill(rules)\nCite.\n@endfill\n", "a.md:3: the file is taken as written"),
        ("\n", "a.md gives no text"),
        ("---\nx: 1\n---\n\nIt is {{currentDatetime}}.", "a.md:5: {{currentDatetime}} is not a variable"),
    ],
)
def test_a_slip_in_a_prompt_file_is_named_with_its_place(files, text, expected):
    [problem] = directive(files, text, base=BASE).problems
    assert problem.severity == "warning"
    assert expected in str(problem)
