import pytest

from cortexfs.errors import NotFoundError
from cortexfs.workspaces.refs import Workspaces
from tests.support.repositories import git, repository


def test_clones_share_a_scope_and_folders_keep_their_id(home, workspaces, workspace, tmp_path):
    git(repository(workspace), "clone", ".", tmp_path / "clone")
    ref, clone = workspaces.register(workspace), workspaces.register(tmp_path / "clone")
    assert ref.scope == clone.scope == f"git:{git(workspace, 'rev-parse', 'HEAD')}"
    assert ref.id != clone.id
    assert Workspaces(home).register(workspace) == ref
    assert workspaces.register(home.root).scope == "home"


def test_a_moved_workspace_names_the_way_out(home, workspaces, workspace):
    ref = workspaces.register(workspace)
    moved = workspace.rename(workspace.with_name("new place"))
    assert workspaces.find(ref) is None
    with pytest.raises(NotFoundError, match=f"data rebind {ref.id}"):
        workspaces.path(ref)
    Workspaces(home).rebind(ref, moved)
    assert (workspaces.path(ref), workspaces.register(moved)) == (moved, ref)
