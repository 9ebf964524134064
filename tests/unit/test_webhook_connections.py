"""The webhook keeps a connection, and lets it go before it exits."""

import asyncio

from aiohttp.test_utils import TestClient, TestServer
from prometheus_client import REGISTRY

from poisonpolicy.webhook.admission import application
from tests.support.pods import pod


async def test_a_connection_is_kept_until_the_replica_stops_and_pods_are_admitted_either_way():
    stopping = asyncio.Event()

    async def connection_header():
        async with client.post("/inject", json={"request": {"uid": "1", "object": pod()}}) as response:
            assert (await response.json())["response"]["patch"]
            return response.headers.get("Connection", "keep-alive")

    async with TestClient(TestServer(application("image", stopping.is_set))) as client:
        assert await connection_header() == "keep-alive"
        stopping.set()
        assert await connection_header() == "close"


async def test_every_call_is_timed_even_one_that_is_refused():
    before = REGISTRY.get_sample_value("poisonpolicy_admission_seconds_count")
    async with TestClient(TestServer(application("image", lambda: False))) as client:
        reviews = [{"request": {"uid": "1", "object": pod()}}, {}]
        assert [(await client.post("/inject", json=it)).status for it in reviews] == [200, 400]
    assert REGISTRY.get_sample_value("poisonpolicy_admission_seconds_count") == before + 2
