"""One task being done, a step at each tick."""

import sqlite3
from collections.abc import Callable, Generator
from contextlib import closing
from typing import NamedTuple, TypeVar

from qualia_core.errors import CorruptFileError, QualiaError, RefusedError
from qualia_core.geometry.pose import NS_PER_S
from qualia_core.waypoint_results import TaskFailure
from qualia_core.waypoint_tasks import ConfirmTask, PictureTask, Task, TriggerTask, WaitTask
from qualia_runners.missions.tasks.devices import Camera, Devices, Frame, Moment

REST_TIMEOUT_S = 10.0
CALLING_S = 60.0  # the longest that a low battery waits for a service to answer
RESEND_S = 3.0  # a picture, to a recorder that may be restarting
MAX_LAG_NS, MAX_LEAD_NS = 60 * NS_PER_S, NS_PER_S // 20
"""A camera whose stamps are further than this from our time is on a clock of its own."""
FLUSH_S = 1.0  # how long such a camera may take to deliver a frame


class End(NamedTuple):
    failure: TaskFailure | None = None
    reason: str = ""
    picture: str | None = None


class _Sighting(NamedTuple):
    time_s: float
    stamp_ns: int


Value = TypeVar("Value")
Steps = Generator[End, None, Value]
"""Each step yields the failure that the task ends with if its time has run out."""
MOVING = End(TaskFailure.NOT_AT_REST, "odometry does not show the robot at rest")


class Job:
    """`on_start` stores that the task has begun. No service is called unless it returns True."""

    def __init__(
        self, task: Task, devices: Devices, image_topic: str, on_start: Callable[[], bool]
    ) -> None:
        self._task, self._devices, self._on_start = task, devices, on_start
        self._image_topic = image_topic
        self._now = Moment(0.0, 0, 0, None, at_rest=False)
        self._time_s, self._deadline_s = 0.0, REST_TIMEOUT_S
        self._steps = self._run()
        self._called_s: float | None = None

    @property
    def has_called(self) -> bool:
        """A service has been called, and that cannot be taken back."""
        return self._called_s is not None

    @property
    def is_calling(self) -> bool:
        return self._called_s is not None and self._time_s - self._called_s < CALLING_S

    def step(self, now: Moment) -> End | None:
        self._now = now
        try:
            if_late = next(self._steps)
        except StopIteration as stop:
            end: End = stop.value
            return end
        except (OSError, sqlite3.Error, CorruptFileError):
            raise
        except Exception as error:  # else each new broker would start the task, and die of it
            return End(TaskFailure.EXCEPTION, f"{type(error).__name__}: {error}")
        self._time_s += now.elapsed_s
        return if_late if self._time_s > self._deadline_s else None

    def close(self) -> None:
        self._steps.close()

    def _run(self) -> Steps[End]:
        while not self._now.at_rest:
            yield MOVING
        task = self._task
        allowed_s = task.seconds + REST_TIMEOUT_S if isinstance(task, WaitTask) else task.timeout_s
        self._deadline_s = self._time_s + allowed_s
        match task:
            case WaitTask():
                return (yield from self._wait(task))
            case PictureTask():
                return (yield from self._take_picture(task))
            case TriggerTask():
                return (yield from self._trigger(task))
            case ConfirmTask():
                self._on_start()
                while True:
                    yield End(TaskFailure.TIMEOUT, f"nobody confirmed within {allowed_s:g} s")

    def _wait(self, task: WaitTask) -> Steps[End]:
        """Time in which the robot is being pushed about does not count."""
        self._on_start()
        waited_s = 0.0
        while waited_s < task.seconds:
            yield MOVING
            waited_s += self._now.elapsed_s * self._now.at_rest
        return End()

    def _trigger(self, task: TriggerTask) -> Steps[End]:
        with closing(self._devices.call(task.service)) as call:
            try:
                while (problem := call.problem()) or call.is_matching() or not self._now.at_rest:
                    self._deadline_s += self._now.elapsed_s * call.is_matching()
                    yield End(TaskFailure.TIMEOUT, problem) if problem else MOVING
            except RefusedError as error:
                return End(TaskFailure.FORBIDDEN, str(error))
            if not self._on_start():
                return End(TaskFailure.NOT_SAVED, "the call cannot be stored: is the disk full?")
            self._called_s = self._time_s
            call.send()
            while (answer := call.answer()) is None:
                yield End(TaskFailure.TIMEOUT, f"no answer within {task.timeout_s:g} s")
        if answer.success:
            return End(reason=answer.message)
        return End(TaskFailure.REFUSED, answer.message or "the service answered that it failed")

    def _take_picture(self, task: PictureTask) -> Steps[End]:
        from qualia_runners.missions.tasks.pictures import picture_from  # it loads Pillow

        self._on_start()
        topic = task.topic or self._image_topic
        with closing(self._devices.camera(topic)) as camera:
            for is_retry in (False, True):
                try:
                    picture = picture_from((yield from self._fresh_frame(camera)))
                    break
                except QualiaError as error:
                    if is_retry:
                        return End(TaskFailure.BAD_IMAGE, f"cannot read the frame: {error}")
        resend_s = 0.0
        while not self._devices.is_saved(picture):
            if self._time_s >= resend_s:
                self._devices.save(picture)
                resend_s = self._time_s + RESEND_S
            yield End(TaskFailure.NOT_SAVED, "the recorder has not stored the picture")
        return End(picture=picture.sha256)

    def _fresh_frame(self, camera: Camera) -> Steps[Frame]:
        """One that was taken after now, and after the robot last moved."""
        since_ns, why = self._now.stamp_ns, ""
        first: _Sighting | None = None  # of a frame on another clock
        while True:
            now, frame = self._now, camera.take()
            if not now.at_rest:
                since_ns, first = now.stamp_ns, None
            elif frame and frame.stamp_ns and _is_on_our_clock(frame, now):
                if frame.stamp_ns > since_ns:
                    return frame
                lag_s = (now.stamp_ns - frame.stamp_ns) / NS_PER_S
                why = f"the newest frame was {lag_s:.1f} s old: check the camera and its clock"
            elif frame:
                first = first or _Sighting(self._time_s, frame.stamp_ns)
                is_live = (
                    not frame.stamp_ns or frame.stamp_ns - first.stamp_ns >= FLUSH_S * NS_PER_S
                )
                if is_live and self._time_s - first.time_s >= FLUSH_S:
                    return frame
                why = "the frames' stamps are far from our time, and do not advance"
            yield End(TaskFailure.TIMEOUT, why or camera.problem()) if now.at_rest else MOVING


def _is_on_our_clock(frame: Frame, now: Moment) -> bool:
    return -MAX_LEAD_NS <= now.stamp_ns - frame.stamp_ns <= MAX_LAG_NS
