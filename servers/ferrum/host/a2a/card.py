"""The agent card, and the key that signs it."""

from pathlib import Path

from a2a.types import a2a_pb2 as a2a
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from filelock import FileLock
from google.protobuf.json_format import MessageToDict, ParseDict
from jwt.algorithms import ECAlgorithm

from ferrum.client.version import version
from ferrum.core.settings import Settings
from ferrum.engines.a2a_names import thumbprint
from ferrum.host.a2a.paths import JSON_RPC_PATH, KEYS_PATH, REST_PATH
from ferrum.services.payments.ap2.a2a import declaring_ap2

_SKILLS = (
    a2a.AgentSkill(
        id="code",
        name="Resolve an issue",
        description="Plans, makes, verifies and reviews a change to a repository that is served. "
        "The task then needs input: a person's approval of the merge.",
        tags=["code", "tests", "review"],
    ),
    a2a.AgentSkill(
        id="document",
        name="Write a document",
        description="Plans, writes and reviews a document in Markdown.",
        tags=["writing", "research"],
    ),
)


class Signer:
    """Its key is made on first use, and belongs to the data folder."""

    def __init__(self, settings: Settings) -> None:
        self._pem = _key_in(settings.folder("a2a") / "card-key.pem")
        key = serialization.load_pem_private_key(self._pem, None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        public = ECAlgorithm.to_jwk(key.public_key(), as_dict=True)
        self.jwk = public | {"kid": thumbprint(public), "alg": "ES256", "use": "sig"}

    def card(self, url: str, grpc: str, *, takes_payments: bool) -> a2a.AgentCard:
        """For the server as a caller has reached it."""
        doors = {"JSONRPC": url + JSON_RPC_PATH, "HTTP+JSON": url + REST_PATH, "GRPC": grpc}
        bearer = a2a.HTTPAuthSecurityScheme(scheme="Bearer", description="`ferrum token create`")
        card = a2a.AgentCard(
            name="Ferrum",
            description="A team that takes a goal through plan, work, review and approval.",
            version=version(),
            supported_interfaces=[
                a2a.AgentInterface(protocol_binding=binding, url=address, protocol_version="1.0")
                for binding, address in doors.items()
                if address
            ],
            capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
            security_schemes={"token": a2a.SecurityScheme(http_auth_security_scheme=bearer)},
            security_requirements=[a2a.SecurityRequirement(schemes={"token": a2a.StringList()})],
            default_input_modes=["text/plain", "application/json"],
            default_output_modes=["text/markdown", "text/x-diff", "application/json"],
            skills=_SKILLS,
        )
        if takes_payments:
            declared = declaring_ap2(MessageToDict(card), ["payment-processor"])
            card = ParseDict(declared, a2a.AgentCard())
        sign = create_agent_card_signer(
            self._pem,
            {"kid": self.jwk["kid"], "alg": "ES256", "jku": url + KEYS_PATH, "typ": "JOSE"},
        )
        return sign(card)


def _key_in(file: Path) -> bytes:
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            pem = ec.generate_private_key(ec.SECP256R1()).private_bytes(
                serialization.Encoding.PEM,
                serialization.PrivateFormat.PKCS8,
                serialization.NoEncryption(),
            )
            (draft := file.with_suffix(".new")).write_bytes(pem)
            draft.chmod(0o600)
            draft.replace(file)
        return file.read_bytes()
