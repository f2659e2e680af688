"""Moving things: tracking in recorded crowds, false tracks where nothing moves, and real legs.

python -m benchmarks.tracking [crowds] [map] [clutter] [logs] [legs] [--pictures DIR]
"""

import argparse
from pathlib import Path

from benchmarks import tracking_crowds, tracking_static
from qualia_runners.slam import slam
from qualia_runners.tracking import moving_obstacles

PARTS = {
    "crowds": tracking_crowds.print_tracking,
    "map": tracking_crowds.print_mapping,
    "clutter": tracking_static.print_clutter,
    "logs": tracking_static.print_logs,
    "legs": tracking_static.print_legs,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; all by default")
    parser.add_argument("--pictures", type=Path, help="a folder for the pictures")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    if arguments.pictures:
        arguments.pictures.mkdir(parents=True, exist_ok=True)
    slam.warm_up()
    moving_obstacles.warm_up()
    for part in arguments.parts or PARTS:
        PARTS[part](arguments.pictures)
        print()
