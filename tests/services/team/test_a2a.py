"""The official A2A client against `ferrum serve`; and one Ferrum calling another."""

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
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
    connect,
    from_json,
)
from ferrum.client.daemon import DaemonChannel
from ferrum.core.listening import Address
from ferrum.host.gate import Gate
from ferrum.host.grpc_network import serve_grpc_on_tcp
from ferrum.host.http.server import serve_http
from ferrum.services.team.calling import call_agent
from tests.anthropic_mock import AnthropicMock
from tests.engines.used_folder import with_queues
from tests.services.payments import shop
from tests.services.payments.conftest import Desk as Payments
from tests.services.relay.site import Site
from tests.services.team.support import at_the_desk, standing, work
from tests.serving import ferrum_serve

BINDINGS = ("JSONRPC", "HTTP+JSON", "GRPC")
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
async def server(settings, dispatcher, context, operator):
    tokens = {"nobody": "wrong"}
    for name in ("agent", "other", "person"):
        grant = Grant(operator=name == "person")
        tokens[name] = (await operator.access.create_token(name=name, grant=grant)).secret
    anywhere = Address.parse("127.0.0.1:0")
    async with (
        aclosing(Gate(settings, dispatcher, context)) as gate,
        serve_http(gate, anywhere) as address,
        serve_grpc_on_tcp(gate, anywhere),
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


@pytest.mark.long
class TestTwoFerrums:
    @pytest.fixture
    async def other(self, environ, tmp_path):
        """It writes with a hosted model, and takes payments from a person and a shop."""
        home = with_queues(tmp_path / "other")

        def answer(request):
            prompt = json.dumps(request["messages"])
            replies = {
                "Plan it": {"steps": [{"key": "a", "title": "A", "details": "", "after": []}]}
            }
            replies["Review it"] = {"summary": "Fine.", "approved": True, "problems": []}
            return next((json.dumps(r) for cue, r in replies.items() if cue in prompt), "The moon.")

        with AnthropicMock(answer) as host:
            own = environ | {"FERRUM_HOME": str(home), "FERRUM_MODEL": "claude-sonnet-4-6"}
            own |= {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": host.url}
            with ferrum_serve(own, "team", "payments") as served:
                yield served
            async with aclosing(DaemonChannel(home, own)) as channel:
                await channel.stop()

    @pytest.fixture
    def settings(self, settings, other):
        return replace(settings, fetch_allow="127.0.0.1", a2a_tokens=f"{other.url}={other.token}")

    async def test_one_delegates_a_role_and_then_a_task_that_it_pays_for(self, ferrum, other):
        setup = at_the_desk(everyone={"a2a": other.url}, shape="planner_executor")
        done = await work(ferrum, "Explain tides", setup=setup)
        assert (standing(done), done.document) == ("done", "The moon."), done.error

        async with connect(environ=other.environ) as theirs:
            here, there = Payments(ferrum), Payments(theirs)
            for payments in (here, there):
                await payments.trust(shop.PERSON, keys.ROLE_PERSON)
                await payments.trust(shop.SELLER, keys.ROLE_MERCHANT, "shop")
        closed = await here.close(await here.approved())
        paid = {"checkout_mandate": closed.checkout, "payment_mandate": closed.payment}
        data = from_json({"data": {"ap2.nonce": "n"}}, CallAgentRequest).data
        with pytest.raises(PreconditionError, match="a goal has"):
            await ferrum.team.call_agent(url=other.url, text=" ", data=data, **paid)
        said = await ferrum.team.call_agent(url=other.url, text="Explain winds", data=data, **paid)
        assert (said.state, said.text, bool(said.card_key)) == ("completed", "The moon.", True)
        assert "AP2 mandate was accepted" in said.message
        assert (
            jwt.decode(said.payment_receipt, options={"verify_signature": False})["status"]
            == "Success"
        )
        with pytest.raises(PreconditionError, match="mandate is refused"):
            await ferrum.team.call_agent(url=other.url, text="And again", data=data, **paid)
