import pytest

from cortexfs.config.first_use import prepare_home
from tests.slack.stand_in import APP_TOKEN, BOT_TOKEN, StandIn
from tests.threads.team import Team


@pytest.fixture
def team(cortexfs, model_server):
    prepare_home(cortexfs.home)
    return Team(cortexfs, model_server)


@pytest.fixture
def slack(team, workspace, monkeypatch):
    """The stand-in, with the Home set up to use it. U1 is the one listed user."""
    monkeypatch.setenv("SLACK_BOT_TOKEN", BOT_TOKEN)
    monkeypatch.setenv("SLACK_APP_TOKEN", APP_TOKEN)
    with StandIn() as stand_in:
        settings = {"users": ["U1"], "adminChannel": "CADMIN", "workspace": str(workspace)}
        team.cortexfs.write("config/settings.json", {"slack": settings | {"baseUrl": stand_in.url}})
        yield stand_in
        team.cortexfs.close()
