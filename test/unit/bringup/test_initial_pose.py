import pytest

from qualia_bringup.initial_pose import initial_pose_of
from qualia_bringup.stack import Request
from qualia_core.errors import QualiaError
from qualia_core.state.site import Dock, MapPose, Site
from support.floor_plans import floor

KITCHEN, DOCKED = MapPose(x=1, y=2), MapPose(x=3, y=1, yaw=0.5)
SITE = Site(places={"the kitchen": KITCHEN, "101": KITCHEN}, docks={"hall": Dock(pose=DOCKED)})


@pytest.mark.parametrize(
    ("text", "pose"),
    [
        ("the kitchen", KITCHEN),
        ("101", KITCHEN),
        ("1 2", KITCHEN),
        ("hall", DOCKED),
        ("3,1,0.5", DOCKED),
        ("[3, 1, .5]", DOCKED),
    ],
)
def test_a_place_a_dock_or_numbers(text, pose):
    assert initial_pose_of(text, floor(6, 4), SITE) == pose


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("attic", "it has hall, the kitchen, 101"),
        ("", "is not X,Y"),
        ("1,5 2", "decimals with a point"),
        ("1,2,3,4", "is not X,Y"),
        ("1,2,nan", "not a valid pose"),
        ("100,2", "outside the map"),
    ],
)
def test_anything_else_is_refused(text, said):
    with pytest.raises(QualiaError, match=said):
        initial_pose_of(text, floor(6, 4), SITE)


def test_it_needs_a_map():
    with pytest.raises(QualiaError, match="give --map too"):
        Request(initial_pose="1,2").source()
