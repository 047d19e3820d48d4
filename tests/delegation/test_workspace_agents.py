import pytest

from cortexfs.delegation.workspace_agents import workspace_agents
from tests.support.repositories import write


def read(workspace, frontmatter):
    files = {
        "team/file.md": f"---\nname: local\n{frontmatter}\n---\nYou review.\n",
        "README.md": "Our agents.",
    }
    write(workspace / ".claude" / "agents", files)
    return workspace_agents(workspace)


@pytest.mark.parametrize(
    ("written", "tools"),
    [
        ("tools: Read, Grep", ("Read", "Grep")),
        ("tools: [Read, Grep]", ("Read", "Grep")),
        ("tools:\n  - Read\n  - Bash(git diff:*)", ("Read",)),
        ("tools: []", ()),
        ("tools: '*'", None),
        ("hooks:\n  Stop:\n    - command: x", None),
    ],
)
def test_tools_are_a_list_or_a_line(workspace, written, tools):
    [agent] = read(workspace, written).values()
    assert (agent.name, agent.tools, agent.system_prompt) == ("local", tools, "You review.")


@pytest.mark.parametrize("prose", ["Use it for: reviews", 'Examples: <example>\nuser: "Look"\n</example>'])
def test_a_description_may_be_prose_with_colons(workspace, prose):
    agent = read(workspace, f"description: {prose}\ntools:\n  - Read")["local"]
    assert (agent.description, agent.tools) == (prose, ("Read",))


def test_disallowed_tools_keep_their_patterns(workspace):
    rules = read(workspace, "disallowedTools: Write, Bash(git push:*)")["local"].permissions
    assert [(rule.tool, rule.pattern) for rule in rules] == [("Write", "*"), ("Bash", "git push*")]


@pytest.mark.parametrize("written", ["tools: [Read", "tools: {Read: true}", "description: [a, b]"])
def test_a_broken_file_is_named_and_left_out(workspace, caplog, written):
    assert read(workspace, written) == {}
    assert "file.md is left out" in caplog.text
