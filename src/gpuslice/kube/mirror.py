"""A live copy of some objects, kept by listing and then watching."""

import asyncio
from collections.abc import Callable
from typing import Generic, NoReturn

import structlog

from gpuslice.kube.client import Client, Params
from gpuslice.kube.errors import ApiError, Expired
from gpuslice.kube.kinds import Kind, T

log = structlog.get_logger()


class Mirror(Generic[T]):
    """`on_change(item, gone)` hears of every change, including those that a broken watch missed."""

    def __init__(
        self,
        kind: Kind[T],
        on_change: Callable[[T, bool], None] = lambda item, gone: None,
        namespace: str = "",
        params: Params | None = None,
    ) -> None:
        self.items: dict[str, T] = {}  # By UID.
        self.listed = asyncio.Event()
        self._kind = kind
        self._on_change = on_change
        self._namespace = namespace
        self._params = params or {}

    async def load(self, client: Client) -> str:
        """List once, and return the version to watch from."""
        items, version = await client.list_all(self._kind, self._namespace, self._params)
        # Removals go first, since a new object may have taken an old one's name.
        for uid in self.items.keys() - {item.metadata.uid for item in items}:
            self._apply(self.items[uid], True)
        for item in items:
            self._apply(item, False)
        self.listed.set()
        return version

    async def follow(self, client: Client) -> NoReturn:
        while True:
            try:
                version = await self.load(client)
                async for item, gone in client.watch(self._kind, self._namespace, self._params, version):
                    self._apply(item, gone)
            except Expired:
                log.info("watch expired", kind=self._kind.name)
            except ApiError as error:
                log.warning("watch failed", kind=self._kind.name, error=str(error))
                await asyncio.sleep(1)

    def _apply(self, item: T, gone: bool) -> None:
        if gone:
            self.items.pop(item.metadata.uid, None)
        else:
            self.items[item.metadata.uid] = item
        self._on_change(item, gone)
