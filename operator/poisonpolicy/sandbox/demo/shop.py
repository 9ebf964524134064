"""The demo's cast: a shop's manifests and its orders."""

from dataclasses import dataclass

EXCHANGE = "shop"
ROUTING_KEY = "order.placed"
POLICY = "orders"


def policy_on_rabbitmq(app_port: int) -> str:
    queue = f"""\
  queue:
    bindings:
      - {{exchange: {EXCHANGE}, routingKey: "order.*"}}"""
    return _policy("rabbitmq", queue, app_port)


def policy_on_kafka(app_port: int) -> str:
    return _policy("kafka", "  topic: {partitions: 3, group: checkout}", app_port) + "    ordering: Key\n"


def _policy(broker: str, source: str, app_port: int) -> str:
    return f"""\
apiVersion: poisonpolicy.dev/v1alpha1
kind: PoisonPolicy
metadata:
  name: {POLICY}
spec:
  broker: {{name: {broker}}}
{source}
  maxRetries: 3
  consumer:
    port: {app_port}
    backoff: [500ms, 1s]
"""


def deployment(app_port: int, sidecar_port: int) -> str:
    return f"""\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  selector:
    matchLabels: {{app: checkout}}
  template:
    metadata:
      labels:
        app: checkout
        poisonpolicy.dev/inject: "true"
      annotations:
        poisonpolicy.dev/policies: {POLICY}
        poisonpolicy.dev/sidecar-port: "{sidecar_port}"  # optional
    spec:
      containers:
        - name: app
          image: checkout
          command: [python, -m, poisonpolicy.sandbox.demo.app, "{app_port}"]
"""


@dataclass(frozen=True)
class Order:
    id: str
    story: str = ""
    poison: bool = False
    quantity: int = 1
    currency: str = "EUR"
    bank: str | None = None
    coupon: str | None = None

    @property
    def customer(self) -> str:
        return f"customer-{int(self.id.removeprefix('order-')) % 12}"

    @property
    def body(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("id", "quantity", "currency", "bank", "coupon")}


_TROUBLE = (
    Order("order-10", "its bank fails twice", bank="sleepy"),
    Order("order-20", "has a quantity of -1", poison=True, quantity=-1),
    Order("order-30", "always hits a bug", poison=True, currency="CHF"),
    Order("order-40", "kills the app", poison=True, coupon="RECURSIVE"),
)
ORDERS = tuple(
    (
        {f"order-{number}": Order(f"order-{number}") for number in range(1, 51)} | {o.id: o for o in _TROUBLE}
    ).values()
)
