"""Slices the house's own shapes. This runs under Gazebo's Python, beside trimesh.

    gz_outlines.py WORLD.sdf OUT.npz

`seen` outlines the visuals at the lidar's height, since those are what Gazebo's lidar renders.
`solid` outlines the collisions at each height of the robot's body. Both are (n, 2, 2) segments.
"""

import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import trimesh

LIDAR_HEIGHT_M = 0.181
BODY_HEIGHTS_M = np.arange(0.005, 0.2, 0.01)


def numbers(element, path, default):
    return np.array((element.findtext(path) or default).split(), float)


def placement(element):
    pose = numbers(element, "pose", "0 0 0 0 0 0")
    return trimesh.transformations.compose_matrix(translate=pose[:3], angles=pose[3:])


def mesh_of(shape):
    if shape.tag == "box":
        return trimesh.creation.box(numbers(shape, "size", ""))
    if shape.tag == "cylinder":
        return trimesh.creation.cylinder(*(float(shape.findtext(n)) for n in ("radius", "length")))
    path = Path(os.environ["GZ_SIM_RESOURCE_PATH"], shape.findtext("uri").removeprefix("model://"))
    metres = float(ElementTree.parse(path).find("{*}asset/{*}unit").get("meter"))
    mesh = trimesh.load_scene(path, ignore_broken=True).to_mesh()
    return mesh.apply_scale(metres * numbers(shape, "scale", "1 1 1"))


def meshes(element, kind, world_from_parent):
    """Each `visual` or each `collision` at or below an element, in the world's frame."""
    world_from_element = world_from_parent @ placement(element)
    if element.tag == kind:
        yield mesh_of(element.find("geometry")[0]).apply_transform(world_from_element)
    for child in element:
        if child.tag in ("model", "link", kind):
            yield from meshes(child, kind, world_from_element)


def outlines(house, kind, heights_m):
    slices = [
        trimesh.intersections.mesh_plane(mesh, (0, 0, 1), (0, 0, height_m))
        for mesh in meshes(house, kind, np.eye(4))
        for height_m in heights_m
    ]
    return np.concatenate(slices)[..., :2]


def main(world, out):
    house = ElementTree.parse(world).find("world/model[@name='turtlebot3_house']")
    seen = outlines(house, "visual", [LIDAR_HEIGHT_M])
    np.savez(out, seen=seen, solid=outlines(house, "collision", BODY_HEIGHTS_M))


if __name__ == "__main__":
    main(*sys.argv[1:])
