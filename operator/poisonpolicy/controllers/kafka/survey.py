"""One pass over the policies of a Kafka cluster.

The topics of all that are due are set right together, a request for each kind of step. Then each policy gets
its Secret, even if a step failed, as long as its topics are there and safe to be used.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from poisonpolicy.api.broker import MessageBroker
from poisonpolicy.api.policy import PoisonPolicy
from poisonpolicy.api.settings import Rewind, secret_name
from poisonpolicy.api.status import NotReadyError, Reason
from poisonpolicy.brokers.kafka.admin import Admin, OvertakenError
from poisonpolicy.brokers.kafka.admin_claims import ClaimLog
from poisonpolicy.brokers.kafka.admin_client import Client
from poisonpolicy.brokers.kafka.admin_offsets import Offsets
from poisonpolicy.controllers.backend import Item
from poisonpolicy.controllers.credentials import read_credentials
from poisonpolicy.controllers.outcome import Outcome, Placed
from poisonpolicy.controllers.policy import announce_repairs, was_in_place
from poisonpolicy.controllers.sidecar_secret import Written, certificates, ensure_secret, own_secret
from poisonpolicy.kube.resources import Resources
from poisonpolicy.kube.store import Key
from poisonpolicy.topology.kafka import planner
from poisonpolicy.topology.kafka.claims import Claim, Role, objection, wanted
from poisonpolicy.topology.kafka.objects import Create, Step, Topic
from poisonpolicy.topology.resolve import kafka_secret_data

# Brokers learn of a change a moment after the controller has made it.
# They make the partitions of one change before they learn of the next, so it takes longer for many.
_SPREAD_SECONDS, _SPREAD_SECONDS_EACH = 10, 0.1
_LOOK_AGAIN_SECONDS, _LOOK_AGAIN_SECONDS_EACH = 0.02, 0.002

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Memory:
    """What is carried from one pass to the next, for one policy."""

    secret: Written | None = None
    # The Secret's keys apart from certificates, and what they were resolved from.
    keys: dict[str, bytes] = field(default_factory=dict)
    keys_from: object = None
    # Whether the operator may describe its group. None until this process has tried.
    sees_group: bool | None = None


@dataclass(slots=True)
class _Job:
    policy: PoisonPolicy
    is_guest: bool
    was_in_place: bool
    # Whether its names are its own.
    entitled: bool = False
    failure: NotReadyError | None = None
    taken: list[Step] = field(default_factory=list)
    # Those that someone else took first.
    overtaken: list[Step] = field(default_factory=list)


class KafkaSurvey:
    def __init__(
        self,
        resources: Resources,
        broker: MessageBroker,
        client: Client,
        claim_log: ClaimLog,
        memories: defaultdict[str, Memory],
    ) -> None:
        self._resources = resources
        self._broker = broker
        self._client = client
        self._admin = Admin(client)
        self._claim_log = claim_log
        self._memories = memories
        self._topics: dict[str, Topic] = {}
        self._replicas: int | None = None
        self._jobs: dict[Key, _Job] = {}
        # Ready policies whose claims are no longer on record.
        self._bereft: list[Item] = []

    async def begin(self) -> None:
        await self._client.brokers()
        await self._claim_log.catch_up(self._is_live)

    async def evictions(self, oldest_first: Sequence[PoisonPolicy]) -> Mapping[Key, NotReadyError]:
        self._find_bereft(oldest_first)
        return await self._objections(oldest_first)

    async def prepare_newcomers(self, new: Sequence[PoisonPolicy], everyone: Sequence[PoisonPolicy]) -> bool:
        """Return False, with nothing done, if they need a full pass."""
        self._find_bereft(everyone)
        items = [item for it in new if (item := self._item_of(it)) and item.model.spec == it.spec]
        if self._bereft or len(items) < len(new) or await self._objections(new):
            return False
        await self.prepare(items)
        return True

    async def prepare(self, due: Sequence[Item]) -> None:
        # Due or not, they claim first, or a policy that has been waiting for their names would get them.
        items = {item.key: item for item in (*self._bereft, *due)}.values()
        for item in sorted(items, key=lambda item: (not was_in_place(item), item.created, item.key)):
            if not item.deleting:
                is_guest = item.key[0] != self._broker.metadata.namespace
                self._jobs[item.key] = _Job(item.model, is_guest, was_in_place(item))
        jobs = [*self._jobs.values()]
        await self._look(jobs, {name for job in jobs for name in planner.topic_names(job.policy)})
        async with self._claim_log.claiming:
            await self._claim([job for job in jobs if not job.failure])
        try:
            await self._converge([job for job in jobs if not job.failure])
        finally:
            await self._record_creations(jobs)
        await self._check_groups([job for job in jobs if not job.failure])

    async def reconcile(self, item: Item, rewind: Rewind | None) -> Placed:
        job, memory, kube = self._jobs[item.key], self._memories[item.uid], self._resources.kube
        if job.taken and job.was_in_place:
            await announce_repairs(kube, item, [*map(str, job.taken)])
        if job.entitled and all(name in self._topics for name in planner.topic_names(job.policy)):
            existing = await own_secret(kube, item)
            if job.failure and not (existing or planner.keeps_dead_letters(job.policy, self._observed)):
                # With no Secret, no sidecar starts to write dead letters that would expire.
                raise job.failure
            written = await ensure_secret(kube, item, existing, await self._secret_keys(job.policy, rewind))
            if written.is_repair_of(memory.secret) and job.was_in_place:
                await announce_repairs(kube, item, [f"set Secret {secret_name(item.key[1])}"])
            memory.secret = written
        if job.failure:
            raise job.failure
        found = planner.differences(job.policy, self._observed, is_guest=job.is_guest)
        return Placed(differences=tuple(found), rewind=rewind)

    async def tear_down(self, item: Item) -> None:
        topics, failures = await self._admin.topics(planner.topic_names(item.model))
        own = filter(None, map(self._claim_log.claims.get, wanted(item.model)))
        # A topic that is not ours to delete need not be seen, and must not hold up the policy's deletion.
        created = {claim.name for claim in own if claim.created}
        unseen = {name: Topic(name, 0, 0) for name in failures.keys() - created}
        topics, failures = topics | unseen, {name: failures[name] for name in failures.keys() & created}
        steps, released = planner.teardown(item.model, planner.Observed(topics, self._claim_log.claims))
        if steps and not failures:
            log.info("%s: %s", "/".join(item.key), "; ".join(map(str, steps)))
            failures |= await self._admin.apply(steps)
        for failure in failures.values():
            if not isinstance(failure, OvertakenError):
                raise failure
        await self._claim_log.record([], released)

    def is_claimed(self, item: Item) -> bool:
        return not self._claim_log.claims.missing(item.model)

    async def tidy(self, outcomes: Mapping[Key, Outcome]) -> None:
        for uid in self._memories.keys() - {it.uid for it in outcomes.values()}:
            del self._memories[uid]

    @property
    def _observed(self) -> planner.Observed:
        replicas = self._replicas or planner.SAFE_REPLICAS
        return planner.Observed(self._topics, self._claim_log.claims, replicas)

    def _item_of(self, policy: PoisonPolicy) -> Item | None:
        item = self._resources.policies.get(_key(policy))
        return item if item and item.uid == policy.metadata.uid else None

    def _find_bereft(self, policies: Sequence[PoisonPolicy]) -> None:
        unclaimed = map(self._item_of, filter(self._claim_log.claims.missing, policies))
        self._bereft = [item for item in unclaimed if item and was_in_place(item)]

    async def _objections(self, policies: Sequence[PoisonPolicy]) -> Mapping[Key, NotReadyError]:
        claims = self._claim_log.claims
        rivals = {policy.metadata.uid: [it for _, it in claims.rivals(policy)] for policy in policies}
        kept = {it.keepsake for each in rivals.values() for it in each}
        found, unknown = await self._admin.topics(kept)
        existing = found.keys() | unknown.keys()
        return {
            _key(policy): error
            for policy in policies
            if rivals[policy.metadata.uid] and (error := objection(policy, claims, self._is_live, existing))
        }

    def _is_live(self, claim: Claim) -> bool:
        holder = self._resources.policies.get(claim.holder)
        try:
            return (
                holder is not None and holder.model.spec.topic is not None and claim in wanted(holder.model)
            )
        except NotReadyError:
            return True

    async def _look(self, jobs: Sequence[_Job], names: set[str]) -> None:
        found, failures = await self._admin.topics(names)
        self._topics |= found
        for job in jobs if failures else ():
            for name in planner.topic_names(job.policy):
                job.failure = job.failure or failures.get(name)
        if self._replicas is None and names - found.keys() - failures.keys():
            self._replicas = await self._admin.safe_replicas()

    async def _claim(self, jobs: Sequence[_Job]) -> None:
        """Claims come before topics, and the first on record wins."""
        claims = self._claim_log.claims
        for job in jobs:
            job.entitled = not (claims.missing(job.policy) or any(claims.rivals(job.policy)))
        jobs = [job for job in jobs if not job.entitled]
        for job in jobs:
            try:
                # One that was in place has only lost the record of its claims.
                is_stranger = job.is_guest and not job.was_in_place
                planner.check_adoption(job.policy, self._observed, is_guest=is_stranger)
            except NotReadyError as error:
                job.failure = error
        jobs = [job for job in jobs if not job.failure]
        new = {job.policy.metadata.uid: claims.missing(job.policy) for job in jobs}
        await self._claim_log.record([claim for each in new.values() for claim in each])
        lost = await self._objections([job.policy for job in jobs])
        released = []
        for job in jobs:
            job.failure = lost.get(_key(job.policy))
            job.entitled = job.failure is None
            if job.entitled:
                released += [it for _, it in claims.rivals(job.policy)]
            else:
                released += [it for it in new[job.policy.metadata.uid] if it.since is None]
        await self._claim_log.record([], released)

    async def _converge(self, jobs: Sequence[_Job]) -> None:
        deadline = time.monotonic() + _SPREAD_SECONDS
        while unfinished := [(job, steps) for job in jobs if (steps := self._plan(job))]:
            # Several policies may want one source topic. The oldest has its way.
            fresh = {
                step.name: (job, step)
                for job, steps in reversed(unfinished)
                for step in steps
                if step not in (*job.taken, *job.overtaken)
            }
            jobs, names = [job for job, _ in unfinished], {it.name for _, steps in unfinished for it in steps}
            if fresh:
                await self._take([*fresh.values()])
                deadline = time.monotonic() + _SPREAD_SECONDS + _SPREAD_SECONDS_EACH * len(names)
            elif time.monotonic() < deadline:
                await asyncio.sleep(_LOOK_AGAIN_SECONDS + _LOOK_AGAIN_SECONDS_EACH * len(names))
            else:
                for job, steps in unfinished:
                    message = f"Kafka was asked to {steps[0]}, and does not show it. Is something undoing it?"
                    job.failure = NotReadyError(Reason.BROKER_REFUSED, message)
            await self._look(jobs, names)

    def _plan(self, job: _Job) -> list[Step]:
        try:
            return [] if job.failure else planner.plan(job.policy, self._observed, is_guest=job.is_guest)
        except NotReadyError as error:
            job.failure = error
            return []

    async def _take(self, steps: Sequence[tuple[_Job, Step]]) -> None:
        failures = await self._admin.apply(step for _, step in steps)
        for job, step in steps:
            failure = failures.get(step.name)
            if failure is None:
                log.info("%s/%s: %s", job.policy.metadata.namespace, job.policy.metadata.name, step)
                job.taken.append(step)
            elif isinstance(failure, OvertakenError):
                job.overtaken.append(step)
            else:
                job.failure = job.failure or failure

    async def _record_creations(self, jobs: Sequence[_Job]) -> None:
        """By id, so that Delete spares a topic that someone has made anew."""
        created = []
        for job in jobs:
            names = {step.name for step in job.taken if isinstance(step, Create)} & self._topics.keys()
            own = filter(None, map(self._claim_log.claims.get, wanted(job.policy) if names else ()))
            created += [
                replace(it, created=self._topics[it.name].id)
                for it in own
                if it.name in names and it.role is not Role.GROUP
            ]
        await self._claim_log.record(created)

    async def _check_groups(self, jobs: Sequence[_Job]) -> None:
        """Without the right, a policy's counts would be unknown with no cause given."""

        def is_in_doubt(job: _Job) -> bool:
            seen = self._memories[job.policy.metadata.uid].sees_group
            return not (job.was_in_place if seen is None else seen)

        jobs = [*filter(is_in_doubt, jobs)]
        refusals = await Offsets(self._client).refusals([job.policy.group for job in jobs])
        for job in jobs:
            job.failure = refusals.get(job.policy.group)
            # If its coordinator was silent, the next pass asks again.
            seen = job.policy.group in refusals and job.failure is None
            self._memories[job.policy.metadata.uid].sees_group = seen

    async def _secret_keys(self, policy: PoisonPolicy, rewind: Rewind | None) -> dict[str, bytes]:
        spec, consumer, kube = self._broker.spec.kafka, policy.spec.consumer, self._resources.kube
        assert spec and consumer
        namespace, credentials, ca = policy.metadata.namespace, None, self._client.endpoint.ca
        if spec.sasl_mechanism:
            if consumer.credentials_secret is None:
                raise _needs("credentialsSecret", "username and password")
            credentials = await read_credentials(kube, namespace, consumer.credentials_secret)
        elif spec.client_certificate_secret and consumer.client_certificate_secret is None:
            raise _needs("clientCertificateSecret", "tls.crt and tls.key")
        memory, given = self._memories[policy.metadata.uid], (policy, spec, credentials, rewind)
        if memory.keys_from != given:
            memory.keys, memory.keys_from = kafka_secret_data(*given), given
        return memory.keys | await certificates(kube, namespace, consumer, ca.encode() if ca else None)


def _key(policy: PoisonPolicy) -> Key:
    return policy.metadata.namespace, policy.metadata.name


def _needs(field: str, keys: str) -> NotReadyError:
    return NotReadyError(
        Reason.INVALID_SPEC,
        f"The broker asks clients to sign in, and sidecars never get the operator's login. Name a Secret "
        f"with {keys} in spec.consumer.{field}.",
    )
