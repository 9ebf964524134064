"""When a sidecar's broker user goes, though its policy has been edited since it was last reconciled."""

import pytest
from kubernetes.aio.client import ApiClient

from poisonpolicy.api.status import Reason
from poisonpolicy.controllers.outcome import Outcome, Problem
from poisonpolicy.controllers.rabbitmq.policy import Look
from poisonpolicy.controllers.rabbitmq.tenants import unused_users
from poisonpolicy.kube.resources import Resources
from poisonpolicy.topology.objects import User
from poisonpolicy.topology.observed import Observed
from poisonpolicy.topology.users import Users
from tests.unit.test_store import body

USERS = Users("tests", "/")
USER = User(USERS.name("shop", "orders"), (USERS.tag,))


@pytest.mark.parametrize(
    ("problem", "removed"), [(Problem(Reason.ACCESS_DENIED, "", evicts=True), [USER]), (None, [])]
)
async def test_an_edit_keeps_a_user_that_may_be_needed_again_but_not_that_of_an_evicted_policy(
    problem, removed
):
    async with ApiClient() as unused_client:
        resources = Resources(unused_client)
    resources.policies.hear(body("orders", 1, generation=2), deleted=False)
    look = Look(resources, None, USERS, Observed(users={USER.name: USER}), 0)
    assert list(unused_users(look, {("shop", "orders"): Outcome("orders", 1, problem)})) == removed
