"""A Kafka node with every kind of login, and an authorizer that denies what no ACL allows."""

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from poisonpolicy.api.settings import SaslMechanism
from poisonpolicy.brokers.kafka.endpoint import Endpoint
from poisonpolicy.sandbox.files import write_private
from poisonpolicy.sandbox.kafka import Kafka
from poisonpolicy.sandbox.process import LOOPBACK
from tests.support.authority import Authority
from tests.support.waiting import eventually

_LISTENERS = {"TLS": "SSL", "MTLS": "SSL", "SASL": "SASL_PLAINTEXT", "SASLTLS": "SASL_SSL"}
_USERS = {name: f"{name}-password" for name in ("admin", "alice", "bob")}
_MODULES = "org.apache.kafka.common.security"


class SecureKafka(Kafka):
    """`admin` may do anything, as may whoever gives no name. `alice` and `bob` need ACLs.

    The listeners with TLS are at `tls_host`.
    """

    def __init__(self, directory, tls_host=LOOPBACK, **options):
        self.authority = Authority()
        directory.mkdir(parents=True, exist_ok=True)
        identity = self.authority.issue("kafka", tls_host)
        keys = write_private(directory / "server.pem", identity["tls.key"] + identity["tls.crt"])
        config = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keys,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": write_private(directory / "ca.pem", self.authority.pem),
            "listener.name.mtls.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/,DEFAULT",
            "sasl.enabled.mechanisms": ",".join(SaslMechanism),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:admin",
        }
        passwords = " ".join(f'user_{name}="{password}"' for name, password in _USERS.items())
        for listener in ("sasl", "sasltls"):
            for mechanism in SaslMechanism:
                config[f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"] = (
                    f"{_MODULES}.plain.PlainLoginModule required {passwords};"
                    if mechanism is SaslMechanism.PLAIN
                    else f"{_MODULES}.scram.ScramLoginModule required;"
                )
        super().__init__(directory, config=config, listeners=_LISTENERS, users=_USERS, **options)
        self._hosts = {name: tls_host if name.endswith("TLS") else LOOPBACK for name in self.ports}
        listeners = ",".join(f"{name}://{self._hosts[name]}:{port}" for name, port in self.ports.items())
        controller = self._properties()["listeners"].rpartition(",")[2]
        self.config |= {"listeners": f"{listeners},{controller}", "advertised.listeners": listeners}

    def endpoint_of(self, listener, user="admin", mechanism=SaslMechanism.SCRAM_SHA_512):
        """How `user` reaches TLS, MTLS, SASL or SASLTLS."""
        login = {}
        if listener.endswith("TLS"):
            login |= {"tls": True, "ca": self.authority.pem}
        if listener.startswith("SASL"):
            login |= {"sasl": mechanism, "username": user, "password": self.users[user]}
        if listener == "MTLS":
            identity = self.authority.issue(user)
            login |= {"certificate": identity["tls.crt"], "private_key": identity["tls.key"]}
        return Endpoint(((self._hosts[listener], self.ports[listener]),), **login)

    def allow(self, user, kind, name, *operations):
        """As in `allow("alice", "topic", "orders", "read", "describe")`. Returns once they are in force."""
        admin = AdminClient(self.endpoint.client_settings("tests"))
        for operation in operations:
            rule = (
                *(ResourceType[kind.upper()], name, ResourcePatternType.LITERAL),
                *(f"User:{user}", "*", AclOperation[operation.upper()], AclPermissionType.ALLOW),
            )
            for created in admin.create_acls([AclBinding(*rule)]).values():
                created.result()
            eventually(lambda rule=rule: admin.describe_acls(AclBindingFilter(*rule)).result())
