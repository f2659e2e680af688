"""Plug-ins that are unusual, or mistaken. Each must work, or fail with a message that says why."""

import math
import time
from datetime import datetime
from enum import Enum
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field, SecretStr, ValidationError, computed_field, field_validator

from qualia_braid.fly_prior.prior import BeliefRisk
from qualia_core.errors import QualiaError, RefusedError
from qualia_core.geometry.pose import Pose2, Velocity
from qualia_core.missions import Mission, MissionRequest, Outcome
from qualia_core.settings import Settings
from qualia_core.state.site import MapPose
from qualia_runners.missions.behaviors.base import Behavior, BehaviorRequest
from qualia_runners.missions.kinds import MissionKinds
from qualia_runners.missions.runner import MissionRunner
from qualia_runners.navigation.interfaces import CostmapLayer, GlobalPlanner
from qualia_runners.navigation.navigator import Navigator
from qualia_runners.navigation.path import Path
from support.floor_plans import at_rest, floor
from support.queue_rig import SITE, Rig


class Mode(Enum):
    WET, DRY = "wet", "dry"


class Brush(BaseModel):
    width_m: float = Field(alias="width")


class MopRequest(BehaviorRequest):
    kind: Literal["mop"] = "mop"


def finish(self):
    return Outcome("completed", "nothing to do")


@pytest.fixture
def plugin(monkeypatch):
    """Makes a subclass importable, and gives its dotted path."""

    def define(base, **members):
        monkeypatch.setitem(globals(), "Plugin", type("Plugin", (base,), members))
        return f"{__name__}.Plugin"

    return define


@pytest.fixture
def with_kind(plugin):
    def settings(model=MopRequest, run=finish):
        path = plugin(Behavior, request_model=model, run=run)
        return Settings.model_validate({"missions": {"behaviors": [path]}})

    return settings


def ended(settings, **order):
    runner = MissionRunner(settings, lambda _: None)
    runner.on_map(floor(8, 5))
    order = MissionRequest(**order)
    runner.on_mission(Mission(id="m", kind=order.kind, status="running", order=order))
    deadline_s = time.monotonic() + 120  # the planning thread may have to compile its kernels
    while runner.is_ready and time.monotonic() < deadline_s:
        runner.step(0, at_rest(Pose2(1, 1)))
        time.sleep(0.01)
    return runner


@pytest.mark.parametrize(
    ("given", "code"),
    [((), ""), ((Mode.WET,), "wet"), (("no_water",), "no_water"), ((7,), "exception")],
)
def test_a_kind_may_fail_with_a_code_of_its_own(with_kind, given, code):
    settings = with_kind(run=lambda self: Outcome("failed", "cannot mop", *given))
    report = ended(settings, kind="mop").report
    assert (report.outcome, report.code) == ("failed", code)


def test_a_request_reaches_the_executor_as_it_was_posted(with_kind):
    class Request(MopRequest):
        start: str = Field(alias="from")
        mode: Mode = Field(strict=True)
        at: datetime = Field(strict=True)
        brush: Brush
        laps: float = 2.5
        area: str = "hall"
        timeout_s: float | None = 60.0

        @computed_field
        def is_wet(self) -> bool:
            return self.mode is Mode.WET

    kinds = MissionKinds(with_kind(Request))
    body = {"from": "dock", "mode": "wet", "at": "2030-01-02T03:04:05Z", "brush": {"width": 0.3}}
    in_agent = kinds.validate(MissionRequest(kind="mop", laps=1, **body))
    request = kinds.validate(
        MissionRequest.model_validate_json(in_agent.as_stored().model_dump_json())
    )
    assert dict(request) == dict(in_agent)
    assert (request.start, request.mode, request.at.year) == ("dock", Mode.WET, 2030)
    assert (request.brush.width_m, request.laps, request.timeout_s) == (0.3, 1, 60)


class InDegrees(MopRequest):
    value: float
    _to_radians = field_validator("value")(lambda value: math.radians(value))


class Secret(MopRequest):
    value: SecretStr


class RaisingValidator(MopRequest):
    value: str
    _look_up = field_validator("value")(lambda value: {}[value])


class RaisingTitle(MopRequest):
    value: str
    title = property(lambda self: self.missing)


class RouteOfNames(MopRequest):
    value: str
    route = property(lambda self: [self.value])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (InDegrees, "value changes when"),
        (Secret, "value changes when"),
        (RaisingValidator, "KeyError"),
        (RaisingTitle, "AttributeError"),
        (RouteOfNames, "Waypoint"),
    ],
)
def test_a_mistake_in_a_request_model_is_a_refusal(with_kind, model, message):
    with pytest.raises(RefusedError, match=message):
        MissionKinds(with_kind(model)).validate(MissionRequest(kind="mop", value="90"))


@pytest.mark.filterwarnings("ignore:Field name")
def test_a_field_that_a_property_would_hide_stops_the_launch(with_kind):
    class Request(MopRequest):
        region: str

    with pytest.raises(QualiaError, match="field called region"):
        MissionKinds(with_kind(Request))


@pytest.mark.parametrize("fields", [{"yaw": math.nan}, {"misspelt": None}])
def test_a_built_in_kind_refuses_nan_and_unknown_keys(fields):
    with pytest.raises(ValidationError, match=next(iter(fields))):
        MissionKinds(Settings()).validate(MissionRequest(kind="goto", x=1, y=1, **fields))


def test_a_click_replaces_only_a_clicked_goto(tmp_path):
    class Request(BehaviorRequest):
        kind: Literal["goal_kick"] = "goal_kick"

    rig = Rig(tmp_path)
    rig.queue.submit(Request(), SITE)
    rig.submit(interactive=True)
    assert [entry.stopping for entry in rig.queue.missions] == [False, False]


def test_a_kind_need_not_yield(with_kind):
    assert ended(with_kind(), kind="mop").report.outcome == "completed"


def test_a_kind_may_use_numpy_numbers(with_kind):
    def run(self):
        self.leg, self.progress = np.int64(2), np.float32(0.5)
        yield Velocity(np.float32(0.1), np.int64(0))
        return finish(self)

    report = ended(with_kind(run=run), kind="mop").report
    assert (report.outcome, type(report.leg), type(report.progress)) == ("completed", int, float)


@pytest.mark.parametrize("counter", ["leg", "skipped"])
@pytest.mark.parametrize("value", [-1, 2**32])
def test_a_count_that_no_message_can_hold_fails_the_mission(with_kind, counter, value):
    def run(self):
        setattr(self, counter, value)
        yield Velocity()
        return finish(self)

    report = ended(with_kind(run=run), kind="mop").report
    assert (report.outcome, counter in report.reason) == ("failed", True)


def test_a_kind_that_resets_its_leg_still_ends(with_kind):
    """The broker ignores a report whose leg is lower than the last."""

    def run(self):
        self.leg = 3
        yield Velocity()
        self.leg = 0
        return finish(self)

    report = ended(with_kind(run=run), kind="mop").report
    assert (report.outcome, report.leg) == ("completed", 3)


LINE = np.linspace((1, 1), (3, 1), 21)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        (lambda: None, "must return a Path or a Failure"),
        (lambda: LINE, "must return a Path or a Failure"),
        (lambda: Path.through(LINE[:1]), "two or more"),
        (lambda: Path.through(LINE * np.nan), "finite"),
        (lambda: Path(LINE, np.zeros(3), np.ones(21)), "for each point"),
        (lambda: Path.through(LINE[::20]), "10 cm apart"),
    ],
)
def test_a_bad_path_fails_the_mission_and_is_not_published(plugin, plan, message):
    planner = plugin(GlobalPlanner, plan=lambda *_: plan())
    settings = Settings.model_validate({"navigation": {"planner": planner}})
    runner = ended(settings, kind="goto", x=3, y=1)
    assert runner.report.outcome == "failed"
    assert message in runner.report.reason
    assert runner.path is None


def test_a_path_may_be_given_as_a_list():
    assert Path.through([(0, 0), (0.1, 0)]).points.shape == (2, 2)


def test_a_cost_that_is_not_a_number_never_reaches_the_planner(plugin):
    def apply(self, costmap, request):
        costmap.cost[20:30, 40:60] = np.nan

    settings = Settings.model_validate(
        {"navigation": {"layers": [plugin(CostmapLayer, apply=apply)]}}
    )
    navigator = Navigator(settings, BeliefRisk())
    navigator.planner.on_map(floor(8, 5))
    navigator.pose = Pose2(1, 1)
    with pytest.raises(ValueError, match="NaN"):
        navigator.plan(MapPose(x=7, y=1))
