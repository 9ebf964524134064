"""One policy in this pod: following its settings, and staying connected, until the pod stops."""

import asyncio
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from poisonpolicy.api.settings import InvalidSettingsError, Kafka
from poisonpolicy.sidecar.config import Config, read_config
from poisonpolicy.sidecar.context import PolicyContext
from poisonpolicy.sidecar.log import log
from poisonpolicy.sidecar.pod import Pod
from poisonpolicy.sidecar.waiting import is_set_within

_RELOAD_SECONDS = 1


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
            new_context, serve = _driver(config)
            context = new_context(config, self._pod, tally)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(serve(context))
                config = await self._next_config(config)
                # New credentials may be what the old session needs to finish its copies.
                context.endpoint = config.endpoint if config else context.endpoint
                context.halted.set()
            context.client.close()
            tally.paused = None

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


def _driver(config: Config) -> tuple[type[PolicyContext], Callable[[Any], Coroutine[Any, Any, None]]]:
    """A broker's client takes megabytes, so a pod imports only those that its policies use."""
    if isinstance(config.settings.broker, Kafka):
        from poisonpolicy.sidecar.kafka import context as kafka_context
        from poisonpolicy.sidecar.kafka import serving as kafka

        return kafka_context.Context, kafka.serve
    from poisonpolicy.sidecar.rabbitmq import context, serving

    return context.Context, serving.serve
