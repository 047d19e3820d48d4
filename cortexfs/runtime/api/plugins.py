"""Approving the code of plugins."""

from cortexfs.delegation.plugins import files as plugin_files
from cortexfs.delegation.plugins.files import PluginRow
from cortexfs.home.model import Model
from cortexfs.home.paths import Home
from cortexfs.runtime.operations import ById, Nothing, direct


class Approval(Model, frozen=True):
    id: str
    generation: str


@direct("GET", "/v1/plugins")
def list_plugins(home: Home, request: Nothing) -> list[PluginRow]:
    """The plugins that have code, and whether each is approved as it stands."""
    return plugin_files.list_plugins(home)


@direct("POST", "/v1/plugins/{id}/approve")
def approve_plugin(home: Home, request: Approval) -> PluginRow:
    """Let this generation of the plugin run, and launch the agents that its manifest lists."""
    return plugin_files.approve(home, request.id, request.generation)


@direct("POST", "/v1/plugins/{id}/revoke")
def revoke_plugin(home: Home, request: ById) -> PluginRow:
    """Withdraw the approval. Tasks that are under way finish."""
    return plugin_files.revoke(home, request.id)
