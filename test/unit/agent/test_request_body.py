"""How a request's body is limited and parsed, on an application with one route."""

import asyncio

import httpx
import pytest
from fastapi import APIRouter

from qualia_agent.http.app import create_app
from qualia_agent.http.auth import ADMIN
from qualia_agent.http.request_body import MAX_BODY_BYTES, JsonBody
from qualia_core.state.site import Coordinate, MapPose
from qualia_core.strict_model import Strict


class Example(Strict):
    x: Coordinate = 0.0
    pose: MapPose | None = None


@pytest.fixture
def app(run):
    router = APIRouter()

    @router.post("/example", dependencies=ADMIN)
    def echo(body: JsonBody[Example]) -> float:
        return body.x

    return create_app(run.home, [router])


@pytest.fixture
def post(app, run):
    async def post(content, headers=(), scope="admin"):
        token = {"Authorization": f"Bearer {run.home.token(scope)}"}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=token) as http:
            response = await http.post("http://localhost/example", content=content, headers=headers)
        return response.status_code, response.json()

    return lambda *arguments, **options: asyncio.run(post(*arguments, **options))


@pytest.mark.parametrize("content_type", ["application/json", "application/x-www-form-urlencoded"])
def test_a_body_is_json_under_any_content_type_and_may_be_empty(post, content_type):
    assert post('{"x": 2}', {"Content-Type": content_type}) == (200, 2)
    assert post("", {"Content-Type": content_type}) == (200, 0)


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ('{"x": "3"}', "x: Input should be a valid number (got '3')"),
        ('{"x": NaN}', "x: Input should be a finite number"),
        ('{"y": 1}', "y: unknown key"),
        ('{"pose": 1}', "pose: expected an object"),
        ("null", "expected an object"),
        ("{", "Invalid JSON"),
        (b"\xff", "Invalid JSON"),
        ('{"\\ud800": 1}', "Invalid JSON"),
    ],
)
def test_an_invalid_body_is_explained_but_only_after_authentication(post, body, error):
    status, response = post(body)
    assert (status, response["error"][: len(error)]) == (422, error)
    assert post(body, scope="read")[0] == 403


def test_a_large_body_is_not_read_past_the_limit(post):
    sent = []

    async def chunks():
        for _ in range(9):
            sent.append(MAX_BODY_BYTES)
            yield b" " * MAX_BODY_BYTES

    refusal = 413, {"error": "the body is over 64 KiB"}
    assert (post(chunks(), {"Content-Length": str(9 * MAX_BODY_BYTES)}), sent) == (refusal, [])
    assert (post(chunks()), len(sent)) == (refusal, 2)


def test_openapi_shows_the_model(app):
    content = app.openapi()["paths"]["/example"]["post"]["requestBody"]["content"]
    assert content["application/json"]["schema"]["$ref"] == "#/components/schemas/Example"
