"""The recorder by itself, for moments that no program can be made to hit."""

import asyncio
import select
import socket
from unittest.mock import AsyncMock, Mock

from cortexfs.backends.programs.recorder import Recorder
from cortexfs.config.profiles import Profile
from cortexfs.providers.catalog import Catalog
from cortexfs.providers.transport import Http
from cortexfs.record.accounting import Ledger
from cortexfs.record.attempts import AttemptFinished
from cortexfs.record.ids import new_id
from cortexfs.record.log import SessionLog
from cortexfs.record.secrets import Secrets
from cortexfs.record.store import Store


async def test_a_call_that_is_given_up_before_it_leaves_costs_nothing(home, monkeypatch):
    async def stalled_disk():
        await asyncio.Event().wait()

    store, http = Store(home, Secrets()), Http()
    tree = store.create(new_id("op"))
    monkeypatch.setattr(tree, "sync", stalled_disk)
    scope = {"method": "POST", "raw_path": b"/v1/chat/completions", "query_string": b"", "headers": []}
    received = [{"type": "http.request", "body": b'{"model": "m"}'}, {"type": "http.disconnect"}]

    with socket.create_server(("127.0.0.1", 0)) as provider:
        profile = Profile("p", "api", "openai-chat", base_url=f"http://127.0.0.1:{provider.getsockname()[1]}")
        recorder = Recorder(SessionLog(tree, "ses", "run"), profile, http, Catalog(home), Mock())
        await recorder(scope, AsyncMock(side_effect=received), AsyncMock())
        assert select.select([provider], [], [], 0)[0] == []

    ((finished, _),) = tree.scan(AttemptFinished)
    total = tree.state(Ledger).total
    assert (finished.status, total.unknown_calls, total.capped) == ("cancelled", 0, 0)
    await http.close()
    store.close()
