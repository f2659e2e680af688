"""A mock robot: the real routes, with one of them replaced by one that answers wrongly."""

import json

import httpx
import pytest
from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from qualia_arena_recorder.mirror import robot
from qualia_arena_recorder.mirror.source import EvidenceSource
from qualia_arena_recorder.receipts import Receipt, expiry_text
from qualia_core.errors import QualiaError
from support.evidence_agent import serving
from support.mirror_rig import segments_in
from support.waiting import free_port


@pytest.fixture
def source(rig):
    rig.seal(2)
    return EvidenceSource(rig.store.home)


def pull_with(rig, route, answer):
    """`answer` takes the request."""
    router = APIRouter()

    @router.get(f"/evidence/{route}")
    def replaced(request: Request):
        return answer(request)

    with serving(rig.store.home, router) as agent:
        return rig.pull(url=agent.local_address)


def endless():
    while True:
        yield b" " * 65536


def test_no_challenge_yields_a_signature_of_a_receipt_or_an_expiry(rig, source):
    newest, keys = rig.store.catalog.newest().receipt, rig.store.keys
    with httpx.Client(base_url=rig.url, trust_env=False) as http:
        for text in (newest.body, expiry_text(newest.digest), "a" * 64 + "\n", "a" * 63):
            assert http.get("/evidence/head", params={"challenge": text}).status_code == 422
        signed = http.get("/evidence/head", params={"challenge": newest.digest}).json()
    assert json.loads(signed["body"])["end"] == {"sequence": 2, "digest": newest.digest}
    assert keys.verify_signature(f"qualia evidence head 1\n{signed['body']}", signed["signature"])
    for text in (signed["body"], newest.digest, expiry_text(newest.digest)):
        assert not keys.verify_signature(text, signed["signature"])


def test_an_old_or_altered_head_is_refused(rig, source):
    def altered(request):
        signed = source.head(request.query_params["challenge"])
        return signed.model_copy(update={"body": signed.body.replace('ence":2', 'ence":1')})

    for answer, why in ((lambda _: source.head("0" * 64), "old one"), (altered, "not valid")):
        with pytest.raises(QualiaError, match=why):
            pull_with(rig, "head", answer)
    assert not rig.mirror.path.exists()


@pytest.mark.parametrize("route", ["head", "receipts"])
@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (lambda _: Response("<html>"), "cannot be read"),
        (lambda _: Response("[" * 50_000), "cannot be read"),
        (lambda _: StreamingResponse(endless()), "in one answer"),
        (lambda _: Response("", 404), "needs upgrading"),
        (lambda _: Response("", 302, {"Location": "/evidence"}), "status 302"),
    ],
)
def test_nonsense_gets_one_line(rig, source, monkeypatch, route, answer, why):
    monkeypatch.setattr(robot, "MAX_ANSWER_BYTES", 100_000)
    with pytest.raises(QualiaError, match=why):
        pull_with(rig, route, answer)
    assert (rig.pulled()["added"], rig.losses()) == (2, [])


def test_nobody_at_the_address(rig):
    with pytest.raises(QualiaError, match="does not answer"):
        rig.pull(url=f"http://127.0.0.1:{free_port()}")


def test_receipts_out_of_order_are_refused(rig, source):
    with pytest.raises(QualiaError, match="not asked for"):
        pull_with(rig, "receipts", lambda _: source.rows(1, 2, 2)[::-1])


def test_a_withheld_receipt_is_a_removal(rig, source):
    done = pull_with(rig, "receipts", lambda _: source.rows(1, 1, 1))
    assert (done.exit_code, "receipt 2: removed" in done.stdout) == (1, True)
    assert (rig.pulled()["added"], rig.losses()) == (1, [])


def test_the_newest_receipt_must_be_the_signed_head(rig, source):
    rows = source.rows(1, 2, 2)
    rig.remove(2, 2)
    rig.seal()
    with pytest.raises(QualiaError, match="not the one that it signed for"):
        pull_with(rig, "receipts", lambda _: rows)
    assert list(segments_in(rig.mirror)) == ["run_0.mcap"]


@pytest.mark.parametrize(
    ("changes", "loss"),
    [
        ({"run_id": "../../out", "name": "../../out_0.mcap"}, "unusable"),
        ({"run_id": "..", "name": ".._0.mcap"}, "unusable"),
        ({"name": "../../../run_9.mcap"}, "unusable"),
        ({"name": "metadata.yaml"}, "unusable"),
        ({"name": "run_0.mcap"}, "unusable"),
        ({"run_id": "a\x1b[2J", "name": "a\x1b[2J_0.mcap"}, "unusable"),
        ({"end_ns": 2**64}, "unusable"),
        ({"previous": "0" * 64}, "unchained"),
    ],
)
def test_even_a_signed_receipt_chooses_no_path(rig, source, changes, loss):
    body = rig.store.catalog.newest().seal.model_copy(update=changes).model_dump_json()
    receipt = Receipt(body=body, signature=rig.store.keys.sign(body))
    rig.sql(
        "UPDATE segments SET body = ?, signature = ? WHERE sequence = 2", body, receipt.signature
    )
    assert [kind for _, kind in rig.losses()] == [loss]
    assert {path.name for path in rig.mirror.path.parent.iterdir()} == {"home", "mirror"}
    assert len(list(rig.mirror.path.rglob("*.mcap"))) == 1 + (loss == "unchained")
    assert rig.path(0, rig.mirror).read_bytes() == rig.path(0).read_bytes()


def test_a_segment_without_end_is_cut_off(rig, source):
    done = pull_with(rig, "segments/run_0.mcap", lambda _: StreamingResponse(endless()))
    assert (done.exit_code, list(segments_in(rig.mirror))) == (1, ["run_1.mcap"])
    assert (rig.pulled()["added"], rig.losses()) == (1, [])


def test_a_proxy_may_ignore_the_range(rig, source):
    whole = rig.path(0).read_bytes()
    answers = iter([StreamingResponse(iter([whole[:100]])), Response("", 503), Response(whole)])
    assert pull_with(rig, "segments/run_0.mcap", lambda _: next(answers)).exit_code == 0
    assert segments_in(rig.mirror) == segments_in(rig.store.home)


@pytest.mark.parametrize("forget", [False, True])
def test_a_segment_that_expires_during_a_pull_is_no_loss(rig, source, forget):
    def expired(_):
        rig.expire(1, 1, forget=forget)
        return Response("", 404)

    done = pull_with(rig, "segments/run_0.mcap", expired)
    assert (done.exit_code, "1 segment had expired" in done.stdout) == (0, True)
    assert rig.qualia("verify").exit_code == 0
