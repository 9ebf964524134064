"""Where a RabbitMQ policy starts."""

from poisonpolicy.brokers.rabbitmq.link import LinkError
from poisonpolicy.sidecar.rabbitmq.beacon import report_pauses
from poisonpolicy.sidecar.rabbitmq.context import Context
from poisonpolicy.sidecar.rabbitmq.session import Session
from poisonpolicy.sidecar.waiting import first


async def serve(context: Context) -> None:
    """Returns once halted."""
    context.log("settings-loaded", queue=context.names.queue)
    await first(context.stay_connected(lambda: Session(context).run(), LinkError), report_pauses(context))
