"""Kafka and Redis servers that require TLS and authentication, with the documented ACLs."""

import secrets
from urllib.parse import quote

import trustme
from cryptography.hazmat.primitives import serialization
from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
    UserScramCredentialUpsertion,
)

from servers import Kafka, Redis, reserve_free_port

# Contains characters that URLs and SCRAM must escape.
PASSWORD = f"{secrets.token_hex(8)}/?#@=,%"
NAMESPACE, SITE_CLICKS = "secured", "site.clicks"
REDIS_ACL = f"~{NAMESPACE}:* +@all -@dangerous +info"


class Certificates:
    """PEM files. `server` and `client` each hold a key and its certificate."""

    def __init__(self, directory):
        self.ca, self.other_ca, self.server, self.client = (
            directory / f"{name}.pem" for name in ("ca", "other-ca", "server", "client")
        )
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        trustme.CA().cert_pem.write_to_path(self.other_ca)
        for path, name in ((self.server, "127.0.0.1"), (self.client, "client.example")):
            issued = authority.issue_cert(name, common_name="coclick")
            key = serialization.load_pem_private_key(issued.private_key_pem.bytes(), None)
            # Java reads only PKCS #8 keys.
            pem = key.private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
            path.write_bytes(pem + issued.cert_chain_pems[0].bytes())


class SecuredKafka(Kafka):
    """`sasl_address` and `mtls_address` require authentication. `address` is the superuser's."""

    def __init__(self, directory, certificates):
        super().__init__(directory)
        self.sasl_address, self.mtls_address = (
            f"127.0.0.1:{reserve_free_port()}" for _ in range(2)
        )
        modules, listener = "org.apache.kafka.common.security", "listener.name.sasl_ssl"
        scram = f"{modules}.scram.ScramLoginModule required;"
        self.properties["listeners"] += f",SASL_SSL://{self.sasl_address},SSL://{self.mtls_address}"
        # The port of the mock MSK IAM proxy, and the broker port that it forwards to.
        self.proxy_port, self.upstream_port = reserve_free_port(), reserve_free_port()
        listeners_prefix = f"{self.properties['listeners']},PROXIED://127.0.0.1:"
        self.properties["listeners"] = f"{listeners_prefix}{self.upstream_port}"
        self.properties["advertised.listeners"] = f"{listeners_prefix}{self.proxy_port}"
        self.properties |= {
            "listener.security.protocol.map": (
                "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,PROXIED:PLAINTEXT"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": certificates.server,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificates.ca,
            "ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:.*CN=([^,]+).*/$1/",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            f"{listener}.oauthbearer.sasl.jaas.config": (
                f"{modules}.oauthbearer.OAuthBearerLoginModule required"
                ' unsecuredLoginStringClaim_sub="broker";'
            ),
            # Close a connection when its token expires.
            f"{listener}.oauthbearer.connections.max.reauth.ms": 3_600_000,
            f"{listener}.plain.sasl.jaas.config": (
                f'{modules}.plain.PlainLoginModule required user_coclick="{PASSWORD}";'
            ),
            f"{listener}.scram-sha-256.sasl.jaas.config": scram,
            f"{listener}.scram-sha-512.sasl.jaas.config": scram,
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }

    def start(self):
        super().start()
        grants = [
            (ResourceType.TOPIC, f"{NAMESPACE}.", ACLOperation.CREATE),
            (ResourceType.TOPIC, f"{NAMESPACE}.", ACLOperation.READ),
            (ResourceType.TOPIC, f"{NAMESPACE}.", ACLOperation.WRITE),
            # Granted only on this prefix, since the ACLs documented for release 0.1.0 must still
            # suffice.
            (ResourceType.TOPIC, f"{NAMESPACE}.seen.", ACLOperation.DESCRIBE_CONFIGS),
            (ResourceType.GROUP, f"{NAMESPACE}.", ACLOperation.READ),
            (ResourceType.TOPIC, SITE_CLICKS, ACLOperation.READ),
        ]
        with KafkaAdminClient(bootstrap_servers=self.address) as admin:
            for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
                credentials = UserScramCredentialUpsertion("coclick", mechanism, PASSWORD)
                admin.alter_user_scram_credentials([credentials])
            for resource_type, prefix, operation in grants:
                pattern = ResourcePattern(resource_type, prefix, ACLResourcePatternType.PREFIXED)
                admin.create_acls(
                    [ACL("User:coclick", "*", operation, ACLPermissionType.ALLOW, pattern)]
                )


class SecuredRedis(Redis):
    def __init__(self, directory, certificates):
        super().__init__(directory)
        self._ca = certificates.ca
        self.options = [
            *f"--port 0 --tls-port {self.port} --tls-auth-clients no".split(),
            *("--tls-cert-file", certificates.server, "--tls-key-file", certificates.server),
            *["--user", "default", "off"],
            *f"--user coclick on >{PASSWORD} {REDIS_ACL}".split(),
        ]

    def build_url(self, password=PASSWORD, ca=None, host="127.0.0.1"):
        credentials = f"coclick:{quote(password, safe='')}"
        return f"rediss://{credentials}@{host}:{self.port}?ssl_ca_certs={ca or self._ca}"
