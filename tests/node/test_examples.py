from tests.node.images import ROOT


def test_the_example_policy_becomes_ready_on_the_example_broker(shop):
    messaging = shop.in_namespace("messaging")
    messaging("apply", "--filename", ROOT / "manifests/examples/orders.yaml")
    messaging("wait", "--for=condition=Ready", "poisonpolicy/orders", "--timeout=90s")
