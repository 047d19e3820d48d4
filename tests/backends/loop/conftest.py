import asyncio
import json

import pytest

from cortexfs.config.first_use import prepare_home
from cortexfs.record.accounting import Ledger
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.conversation import history
from cortexfs.record.tree import Tree
from cortexfs.runtime.runtime import Runtime
from cortexfs.sessions.events import RunOptions


class Chat:
    """One session on our loop. Each message has a runtime of its own, as each `cortexfs send` does."""

    def __init__(self, home, workspace, server):
        self.home, self.workspace, self.server = home, workspace, server
        self.session = None
        prepare_home(home)
        self.use()

    def use(self, api="openai-chat", others=None, **fields):
        self.use_profiles(test=self.server.profile(api, **fields), **(others or {}))

    def use_profiles(self, **profiles):
        (self.home.config / "profiles.json").write_text(
            json.dumps({"defaultProfile": "test", "profiles": profiles})
        )

    def settings(self, **settings):
        (self.home.config / "settings.json").write_text(json.dumps(settings))

    def send(self, message="Go.", files=(), meanwhile=None, **options):
        async def run():
            async with Runtime.open(self.home) as runtime:
                handle = await runtime.send(
                    message,
                    workspace=self.workspace,
                    session=self.session,
                    files=files,
                    options=RunOptions(**options),
                )
                self.session = handle.tree.root
                if meanwhile:
                    await meanwhile(runtime, handle)
                return await handle.wait()

        return asyncio.run(run())

    @property
    def tree(self):
        return Tree.read(self.home.sessions / self.session)

    def recorded(self, kind):
        return [event for event, _ in self.tree.scan(kind)]

    @property
    def attempts(self):
        return self.recorded(AttemptFinished)

    @property
    def history(self):
        return history(self.tree, self.session)

    @property
    def accounting(self):
        return self.tree.state(Ledger).total.accounting()

    def recorded_requests(self):
        tree = self.tree
        return [tree.body(attempt.request) for attempt in self.recorded(AttemptStarted)]


@pytest.fixture
def chat(home, workspace, model_server):
    return Chat(home, workspace, model_server)


@pytest.fixture(params=["openai-chat", "anthropic", "openai-responses"])
def api(request, chat):
    chat.use(request.param)
    return request.param
