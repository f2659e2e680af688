"""Names in the ROS graph."""

from typing import Annotated

from pydantic import Field

ROS_NAME = r"/?[A-Za-z_][A-Za-z0-9_]*(/[A-Za-z_][A-Za-z0-9_]*)*"
TopicName = Annotated[str, Field(pattern=f"^{ROS_NAME}$")]
