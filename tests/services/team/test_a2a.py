"""The official A2A client against Ferrum's doors; and Ferrum as the caller."""

import base64
import json
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

import grpc
import httpx2
import jwt
import pytest
from a2a.client import ClientCallContext, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientError
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from google.protobuf.json_format import ParseDict

from ferrum.api.access.v1.access_pb2 import Grant
from ferrum.api.payments.v1 import keys_pb2 as keys
from ferrum.api.team.v1.team_pb2 import CallAgentRequest
from ferrum.client import (
    Ferrum,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
    from_json,
)
from ferrum.client.context import OPERATOR, USE
from ferrum.core.listening import Address
from ferrum.host.dispatch import Dispatcher
from ferrum.host.gate import Gate
from ferrum.host.grpc_network import serve_grpc_on_tcp
from ferrum.host.http.server import serve_http
from ferrum.host.registry import SERVERS
from ferrum.services.team.calling import call_agent
from tests.anthropic_mock import AnthropicMock
from tests.postgres import free_port
from tests.services.payments import shop
from tests.services.payments.conftest import Desk as Payments
from tests.services.relay.site import Site
from tests.services.team.support import APPROVED, at_the_desk, plan, standing, work

BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")
SERVED = frozenset({"team", "payments"})
GATED = {"setup": {"everyone": {"mailbox": "desk"}, "shape": "approval_gate", "memory": "shared"}}


class Server:
    def __init__(self, url, tokens):
        self.url, self.tokens = url, tokens

    def caller(self, name="agent"):
        return ClientCallContext(
            service_parameters={"authorization": f"Bearer {self.tokens[name]}"}
        )

    @asynccontextmanager
    async def client(self, binding, **options):
        async with httpx2.AsyncClient(trust_env=False, timeout=60) as http:
            config = ClientConfig(
                httpx_client=http,
                grpc_channel_factory=grpc.aio.insecure_channel,
                supported_protocol_bindings=[binding],
                **options,
            )
            async with await ClientFactory(config).create_from_url(self.url) as client:
                yield client


@pytest.fixture
def door():
    return "127.0.0.1:0"


@pytest.fixture
async def server(settings, dispatcher, context, operator, door):
    tokens = {"nobody": "wrong"}
    for name in ("agent", "other", "person"):
        grant = Grant(operator=name == "person")
        tokens[name] = (await operator.access.create_token(name=name, grant=grant)).secret
    async with (
        aclosing(Gate(settings, dispatcher, replace(context, servers=SERVED))) as gate,
        serve_http(gate, Address.parse(door)) as address,
        serve_grpc_on_tcp(gate, Address.parse("127.0.0.1:0")),
    ):
        yield Server(f"http://{address}", tokens)


def saying(id, text="", data=None, **fields):
    parts = [{"text": text}] if text else []
    if data:
        parts.append({"data": data})
    message = {"messageId": id, "role": "ROLE_USER", "parts": parts, **fields}
    return ParseDict({"message": message}, a2a.SendMessageRequest())


async def send(client, request, caller):
    return [event async for event in client.send_message(request, context=caller)]


@pytest.mark.parametrize(
    "binding", [BINDINGS[0], *(pytest.param(one, marks=pytest.mark.long) for one in BINDINGS[1:])]
)
async def test_a_task_streams_needs_a_person_and_can_be_cancelled(server, writers, binding):
    agent, person = server.caller(), server.caller("person")
    async with server.client(binding) as client:
        first, *updates = await send(client, saying("1", "Explain tides", {"ferrum": GATED}), agent)
        id, last = first.task.id, updates[-1].status_update.status
        assert updates[0].status_update.status.state == a2a.TASK_STATE_WORKING
        assert updates[-2].artifact_update.artifact.parts[0].text == "On fix."
        assert last.state == a2a.TASK_STATE_INPUT_REQUIRED
        approval = {"approve": last.message.parts[1].data.struct_value["approval"]["id"]}
        with pytest.raises(errors.A2AError, match="operator"):
            await send(client, saying("2", data=approval, taskId=id), agent)
        await send(client, saying("3", data=approval, taskId=id), person)
        task = await client.get_task(a2a.GetTaskRequest(id=id), context=agent)
        assert task.status.state == a2a.TASK_STATE_COMPLETED
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(a2a.CancelTaskRequest(id=id), context=agent)
        with pytest.raises(errors.TaskNotFoundError):
            await client.get_task(a2a.GetTaskRequest(id=id), context=server.caller("other"))
        with pytest.raises(A2AClientError, match=r"401|UNAUTHENTICATED"):
            await client.get_task(a2a.GetTaskRequest(id=id), context=server.caller("nobody"))
    async with server.client(binding, streaming=False) as client:
        request = saying("4", "Explain winds", {"ferrum": GATED}, contextId="weather")
        (waiting,) = await send(client, request, agent)
        assert waiting.task.status.state == a2a.TASK_STATE_INPUT_REQUIRED
        cancelled = await client.cancel_task(
            a2a.CancelTaskRequest(id=waiting.task.id), context=agent
        )
        assert cancelled.status.state == a2a.TASK_STATE_CANCELED
        listed = await client.list_tasks(a2a.ListTasksRequest(context_id="weather"), context=agent)
        assert [task.id for task in listed.tasks] == [cancelled.id]


async def test_the_card_is_public_and_signed(server):
    async with httpx2.AsyncClient(base_url=server.url, trust_env=False) as http:
        served = await http.get("/.well-known/agent-card.json")
        (key,) = (await http.get("/.well-known/jwks.json")).json()["keys"]
        again = await http.get(served.url, headers={"if-none-match": served.headers["etag"]})
    card = ParseDict(served.json(), a2a.AgentCard())
    assert (again.status_code, "d" in key) == (304, False)
    assert tuple(door.protocol_binding for door in card.supported_interfaces) == BINDINGS
    (verify := create_signature_verifier(lambda *_: jwt.PyJWK(key), ["ES256"]))(card)
    card.supported_interfaces[0].url = "http://127.0.0.1:1"
    with pytest.raises(InvalidSignaturesError):
        verify(card)


async def test_a_call_needs_an_allowed_address_a_token_and_the_expected_key(server, settings):
    call = CallAgentRequest(url=server.url, text="Explain tides")
    with pytest.raises(PermissionDeniedError, match="private address"):
        await call_agent(settings, call)
    allowed = replace(
        settings, fetch_allow="127.0.0.1", a2a_tokens=f"http://127.0.0.1:1={server.tokens['agent']}"
    )
    with pytest.raises(UnauthenticatedError, match="FERRUM_A2A_TOKENS"):
        await call_agent(allowed, call)
    call.card_key = "another"
    with pytest.raises(PreconditionError, match="isn't signed with"):
        await call_agent(allowed, call)


async def test_a_card_whose_key_is_at_no_address_is_refused(settings):
    header = base64.urlsafe_b64encode(b'{"jku": "http://127.0.0.1:no-port/"}').decode()
    card = {"name": "Odd", "signatures": [{"protected": header, "signature": "x"}]}
    with Site(page=json.dumps(card).encode()) as site:
        call = CallAgentRequest(url=site.url, text="Explain tides")
        with pytest.raises(PreconditionError, match="signature of the card"):
            await call_agent(replace(settings, fetch_allow="127.0.0.1"), call)


@asynccontextmanager
async def in_this_process(settings, context):
    """An operator's client of other servicers than the `dispatcher`'s."""
    dispatcher = Dispatcher(lambda name: SERVERS[name].servicer()(settings, dispatcher))
    async with aclosing(dispatcher):
        yield Ferrum(dispatcher, replace(context, scopes=frozenset({USE, OPERATOR})))


class TestFerrumCallingFerrum:
    """The server writes with a hosted model, and takes payments from a person and a shop."""

    @pytest.fixture
    def environ(self, environ):
        def answer(request):
            prompt = json.dumps(request["messages"])
            if "Plan it" in prompt:
                return json.dumps(plan("a"))
            return json.dumps(APPROVED) if "Review it" in prompt else "The moon."

        with AnthropicMock(answer) as host:
            keys = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}
            yield environ | keys | {"FERRUM_MODEL": "claude-sonnet-4-6"}

    @pytest.fixture
    def door(self):
        return f"127.0.0.1:{free_port()}"

    @pytest.fixture
    async def settings(self, settings, context, door):
        async with in_this_process(settings, context) as ferrum:
            token = (await ferrum.access.create_token(name="caller")).secret
        return replace(settings, fetch_allow="127.0.0.1", a2a_tokens=f"http://{door}={token}")

    @pytest.fixture
    async def buyer(self, settings, context, tmp_path):
        async with in_this_process(replace(settings, home=tmp_path / "buyer"), context) as ferrum:
            yield ferrum

    async def test_a_role_is_delegated(self, ferrum, server):
        setup = at_the_desk(everyone={"a2a": server.url}, shape="planner_executor")
        done = await work(ferrum, "Explain tides", setup=setup)
        assert (standing(done), done.document) == ("done", "The moon."), done.error
        assert (await ferrum.team.list_workflows()).total == 1  # the rest are the token's

    @pytest.mark.long
    async def test_a_task_is_paid_for_once(self, buyer, ferrum, server):
        here, there = Payments(buyer), Payments(ferrum)
        for payments in (here, there):
            await payments.trust(shop.PERSON, keys.ROLE_PERSON)
            await payments.trust(shop.SELLER, keys.ROLE_MERCHANT, "shop")
        closed = await here.close(await here.approved())
        paid = {"checkout_mandate": closed.checkout, "payment_mandate": closed.payment}
        data = from_json({"data": {"ap2.nonce": "n"}}, CallAgentRequest).data
        with pytest.raises(PreconditionError, match="a goal has"):
            await buyer.team.call_agent(url=server.url, text=" ", data=data, **paid)
        said = await buyer.team.call_agent(url=server.url, text="Explain winds", data=data, **paid)
        assert (said.state, said.text, bool(said.card_key)) == ("completed", "The moon.", True)
        assert "AP2 mandate was accepted" in said.message
        assert (
            jwt.decode(said.payment_receipt, options={"verify_signature": False})["status"]
            == "Success"
        )
        with pytest.raises(PreconditionError, match="mandate is refused"):
            await buyer.team.call_agent(url=server.url, text="And again", data=data, **paid)
