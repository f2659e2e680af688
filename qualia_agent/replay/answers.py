"""Answers the agent's questions about a home's evidence, one after another."""

import time
from contextlib import suppress
from typing import IO

from pydantic import BaseModel

from qualia_agent.replay.extent import MissionEvidence, evidence_of
from qualia_agent.replay.mission_file import MissionFile
from qualia_agent.replay.outline import outline_of
from qualia_agent.replay.protocol import Head, Question
from qualia_agent.replay.window import map_at, window_of
from qualia_arena_recorder.sealed import RunEvidence
from qualia_core.errors import ErrorCode, QualiaError, RefusedError
from qualia_core.geometry.pose import NS_PER_MS
from qualia_core.state.home import Home
from qualia_core.state.private_paths import PrivatePaths

POLL_S = 0.25


class Answers:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._run: RunEvidence | None = None

    def serve(self, questions: IO[bytes], output: IO[bytes]) -> None:
        """Until the questions end, or a file has been written."""
        for question in map(Question.model_validate_json, questions):
            file, body = None, b""
            try:
                if question.kind == "file":
                    evidence = self._evidence(question)
                    file = MissionFile.checked(question.mission, evidence, partial=question.partial)
                else:
                    body = self._view(question).model_dump_json().encode()
                head = Head(size=len(body), is_partial=bool(file and file.is_partial))
            except (QualiaError, OSError) as error:
                code = error.code if isinstance(error, RefusedError) else ErrorCode.UNAVAILABLE
                head = Head(code=code, error=PrivatePaths.of(self._home).hide(str(error)))
            output.write(head.model_dump_json().encode() + b"\n" + body)
            output.flush()
            if file:
                file.write(output)
                output.flush()
                return

    def _view(self, question: Question) -> BaseModel:
        mission, from_ms, to_ms = question.mission, question.from_ms, question.to_ms
        if question.kind == "extent":
            evidence = self._evidence(question)
            self._run = evidence.run
            return evidence.extent()
        run = self._run_up_to(mission.run_id, to_ms * NS_PER_MS)
        if question.kind == "outline":
            return outline_of(run, from_ms, to_ms)
        if question.kind == "window":
            return window_of(run, mission.id, from_ms, to_ms)
        return map_at(run, to_ms)

    def _evidence(self, question: Question) -> MissionEvidence:
        deadline_s = time.monotonic() + question.wait_s
        while time.monotonic() < deadline_s:
            with suppress(RefusedError):
                if (evidence := evidence_of(self._home, question.mission)).has_end:
                    return evidence
            time.sleep(POLL_S)
        return evidence_of(self._home, question.mission)

    def _run_up_to(self, run_id: str, to_ns: int) -> RunEvidence:
        """The last one, whose receipts have been checked, unless more may have been sealed."""
        run = self._run
        newest = run.index.newest() if run and run.run_id == run_id else None
        if not (run and newest and to_ns <= newest.end_ns + NS_PER_MS):
            run = self._run = RunEvidence(self._home, run_id)
        return run
