"""One policy in this pod: following its settings, and staying connected, until the pod stops."""

import asyncio
import random
from pathlib import Path

from poisonpolicy.api.settings import InvalidSettingsError
from poisonpolicy.brokers.rabbitmq.link import LinkError
from poisonpolicy.sidecar.config import Config, read_config
from poisonpolicy.sidecar.log import log
from poisonpolicy.sidecar.pod import Pod
from poisonpolicy.sidecar.rabbitmq.beacon import report_pauses
from poisonpolicy.sidecar.rabbitmq.context import Context
from poisonpolicy.sidecar.rabbitmq.session import Session
from poisonpolicy.sidecar.waiting import first, is_set_within

_RELOAD_SECONDS = 1
_FIRST_RECONNECT_SECONDS, _LONGEST_RECONNECT_SECONDS = 0.1, 5


class PolicyRunner:
    def __init__(self, folder: Path, pod: Pod) -> None:
        self._folder = folder
        self._pod = pod
        self._problem = ""

    async def run(self) -> None:
        config = await self._next_config(None)
        if config is None:
            return
        tally = self._pod.tallies.add(config.settings.policy)
        while config:
            log("settings-loaded", policy=tally.policy, queue=config.settings.broker.queue)
            context = Context(config, self._pod, tally)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(first(_stay_connected(context), report_pauses(context)))
                config = await self._next_config(config)
                # New credentials may be what the old session needs to finish its copies.
                context.endpoint = config.endpoint if config else context.endpoint
                context.halted.set()
            context.client.close()

    async def _next_config(self, current: Config | None) -> Config | None:
        """Wait for settings that differ from `current`. None once the pod stops."""
        while not self._pod.stopping.is_set():
            try:
                config = read_config(self._folder, current)
            except InvalidSettingsError as error:
                if str(error) != self._problem:
                    log("settings-unreadable", folder=str(self._folder), error=str(error))
                self._problem = str(error)
            else:
                self._problem = ""
                if config is not current:
                    return config
            await is_set_within(self._pod.stopping, _RELOAD_SECONDS)
        return None


async def _stay_connected(context: Context) -> None:
    loop = asyncio.get_running_loop()
    wait = _FIRST_RECONNECT_SECONDS
    while not context.halted.is_set():
        started = loop.time()
        try:
            await Session(context).run()
        except LinkError as error:
            context.log("broker-unavailable", error=str(error))
        lasted = loop.time() - started > _LONGEST_RECONNECT_SECONDS
        wait = _FIRST_RECONNECT_SECONDS if lasted else min(2 * wait, _LONGEST_RECONNECT_SECONDS)
        await is_set_within(context.halted, random.uniform(wait / 2, wait))
