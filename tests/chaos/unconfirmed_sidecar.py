"""The sidecar with its safeguard taken out: a copy counts as safe as soon as it is sent."""

import sys

from poisonpolicy.brokers.rabbitmq import link
from poisonpolicy.brokers.rabbitmq.confirms import Confirms, Receipt
from poisonpolicy.cli import main


class NoConfirms(Confirms):
    def expect(self, key, body):
        receipt = super().expect(key, body)
        receipt.set_result(Receipt.SAFE)
        return receipt


if __name__ == "__main__":
    link.Confirms = NoConfirms
    sys.exit(main())
