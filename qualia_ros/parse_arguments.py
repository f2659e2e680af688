"""Has rclpy parse `--ros-args`, and prints what they mean for each node, as one line of JSON.

rclpy applies arguments only to a node, so this runs in a process that has discovery turned off.
"""

import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rclpy
from rclpy.parameter import Parameter

_UNSET = "/_unset"  # the target of rules that come last, and so match only if no other does


def describe(
    name: str, rules: list[str], overrides: list[list[str]], topics: list[str], namespace: str
) -> dict[str, object]:
    """Its new name, namespace and topics under `rules`, and each group of `-p` overrides."""
    with _node(name, rules, _remap(f"__ns:={_UNSET}")) as node:
        new_name, new_namespace = node.get_name(), node.get_namespace()
    return {
        "name": new_name,
        "namespace": None if new_namespace == _UNSET else new_namespace,
        "topics": _remapped(
            name, rules, topics, namespace or new_namespace.removeprefix(_UNSET) or "/"
        ),
        "parameters": [_parameters(name, group) for group in overrides],
    }


def _remapped(name: str, rules: list[str], topics: list[str], namespace: str) -> dict[str, str]:
    """The topics that a rule matches. A target that moves with the namespace stays relative."""

    def resolve(within: str) -> list[str]:
        first = _remap(f"__node:={name}", f"__ns:={within}")
        with _node(name, first, rules, _remap(*(f"{topic}:={_UNSET}" for topic in topics))) as node:
            return [node.resolve_topic_name(topic) for topic in topics]

    return {
        topic: here if here == elsewhere else here.removeprefix(f"{namespace.rstrip('/')}/")
        for topic, here, elsewhere in zip(topics, resolve(namespace), resolve(_UNSET), strict=True)
        if here != _UNSET
    }


def _parameters(name: str, overrides: list[str]) -> dict[str, object]:
    if not overrides:
        return {}
    with _node(name, overrides) as node, node.handle:
        given = node.handle.get_parameters(Parameter)
    # An empty list has no type, so rclpy gives it no value.
    return {key: [] if given[key].value is None else given[key].value for key in given}


def _remap(*rules: str) -> list[str]:
    return [word for rule in rules for word in ("-r", rule)]


@contextmanager
def _node(name: str, *arguments: list[str]) -> Iterator[Any]:
    node = rclpy.create_node(
        name,
        cli_args=[word for words in arguments for word in ("--ros-args", *words)],
        use_global_arguments=False,
        enable_rosout=False,
        start_parameter_services=False,
    )
    try:
        yield node
    finally:
        node.destroy_node()


def _answer(nodes: list[str], **question: Any) -> dict[str, object]:
    words = [*question["rules"], *(word for group in question["overrides"] for word in group)]
    rclpy.init(args=["--ros-args", "--disable-external-lib-logs", *words])
    try:
        with _node("qualia_arguments"):  # or each node would start the middleware again
            return {name: describe(name, **question) for name in nodes}
    finally:
        rclpy.shutdown()


def _explain(error: Exception) -> str:
    """rcl's message, without its source locations and its lexer's state."""
    if type(error).__name__ == "UnknownROSArgsError":  # rclpy does not export the class
        return f"ROS does not know {error}; Qualia's own options go before --ros-args"
    text = re.sub(r",? at \S+:\d+|failed to initialize rcl: ", "", str(error))
    rule, _, cause = text.partition(". Error: ")
    if "same type" in cause:
        return f"{rule}: a list has one type, so write 1.0 for 1"
    if "log level" in rule:
        return f"{rule}: give debug, info, warn, error or fatal"
    if "__ns:=" in rule:
        return f"{rule}: give an absolute namespace, such as __ns:=/robot"
    return f"{rule}: give NAME:=VALUE" if cause else rule


def main() -> None:
    try:
        answer = {"nodes": _answer(**json.load(sys.stdin))}
    except (RuntimeError, ValueError) as error:
        print(json.dumps({"error": _explain(error)}))
    else:
        print(json.dumps(answer, default=list))


if __name__ == "__main__":
    main()
