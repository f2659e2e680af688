import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from qualia_core.geometry.pose import Pose2
from qualia_core.sensors.readings import Transform
from qualia_core.sensors.tf_tree import SensorExtrinsics, TransformTree
from support.ideal_sensors import mount


def tree_of(*edges):
    return TransformTree(edges)


triples = st.tuples(*[st.floats(-3, 3)] * 3)


@given(triples, triples, triples, triples)
def test_a_chain_composes_in_three_dimensions(shift_a, turn_a, shift_b, turn_b):
    a, b = Rotation.from_rotvec(turn_a), Rotation.from_rotvec(turn_b)
    found = tree_of(
        Transform(0, "base", "mast", shift_a, tuple(a.as_quat())),
        Transform(0, "mast", "laser", shift_b, tuple(b.as_quat())),
    ).mount("base", "laser")
    assert found.origin == pytest.approx((a.apply(shift_b) + shift_a)[:2], abs=1e-9)
    assert np.allclose([found.x_axis, found.y_axis], (a * b).as_matrix()[:2, :2].T)


def test_the_route_may_go_up_the_tree_and_down_again():
    tree = tree_of(mount(Pose2(0.3)), mount(Pose2(0.1, 0, math.pi / 2), child="base_footprint"))
    assert tree.mount("base_footprint", "laser").origin == pytest.approx((0, -0.2))


def test_a_frame_is_mounted_on_itself():
    assert TransformTree().mount("base_link", "base_link") == SensorExtrinsics()


def test_the_latest_value_wins_even_with_a_new_parent():
    tree = tree_of(mount(Pose2(1)), mount(Pose2(2), parent="mast"), mount(Pose2(3), child="mast"))
    assert tree.mount("base_link", "laser").origin == (5, 0)


def test_a_moving_edge_does_not_replace_a_static_one():
    stray = replace(mount(Pose2(9), "odom", "base_link"), static=False)
    tree = tree_of(mount(parent="base_footprint"), mount(Pose2(), "base_footprint", "base_link"))
    tree.add(stray)
    assert tree.mount("base_link", "laser") == SensorExtrinsics()


def test_unconnected_frames_and_cycles_give_no_mount():
    tree = tree_of(mount(parent="a"), mount(parent="laser", child="a"))
    assert tree.mount("base_link", "laser") is None


def test_a_rounded_quaternion_does_not_scale_the_scan():
    found = tree_of(replace(mount(), rotation=(0, 0, 0.7, 0.7))).mount("base_link", "laser")
    assert found.x_axis == pytest.approx((0, 1))


@pytest.mark.parametrize(
    "fault",
    [
        {"rotation": (0, 0, 0, 0)},
        {"rotation": (0, 0, math.nan, 1)},
        {"translation": (math.inf, 0, 0)},
    ],
)
def test_a_meaningless_edge_is_ignored(fault):
    assert (
        tree_of(mount(), replace(mount(), **fault)).mount("base_link", "laser")
        == SensorExtrinsics()
    )
