"""A copy of a robot's sealed evidence on another computer, and how it is pulled."""
