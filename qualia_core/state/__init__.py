"""What a robot keeps on disk: its home, runs, saved maps, site and operator flags."""
