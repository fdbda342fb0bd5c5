"""A simulated replica that runs the approval worker, with a client of its approvals API."""

import json

from tests.harness.simulation import Replica


class WorkingReplica(Replica):
    """Each request gives None if it fails, as it may while the store or the replica is down."""

    def __init__(self, world):
        super().__init__(world)
        world.replicas.append(self)

        async def start():
            self._app.gateway.approval_worker.start()

        self.process.spawn(start())

    async def pending(self):
        listing = await self._call("GET", "")
        return listing and listing["data"]

    async def read(self, approval):
        return await self._call("GET", f"/{approval['id']}")

    async def decide(self, approval, approve=True):
        return await self._call("POST", f"/{approval['id']}", {"approve": approve})

    async def _call(self, method, path, body=None):
        reply = await self.request(method, f"/v1/approvals{path}", body)
        return json.loads(reply.reply) if getattr(reply, "whole", False) and reply.status == 200 else None
