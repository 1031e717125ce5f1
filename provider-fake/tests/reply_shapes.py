"""Checks raw replies against botocore's service models.

botocore's own parser passes over whatever it does not know, so a misspelt element would go unseen.
"""

import json
import re
from typing import Any
from xml.etree import ElementTree

from botocore.model import OperationModel, Shape

# These enums grow faster than botocore is released.
OPEN_ENUMS = {"InstanceType"}
SCALARS = {
    "boolean": "true|false",
    "integer": r"-?\d+",
    "long": r"-?\d+",
    "double": r"-?\d+(\.\d+)?",
    "float": r"-?\d+(\.\d+)?",
    "timestamp": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z",
    "string": "(?s).*",
}
JSON_TYPES: dict[str, Any] = {
    "boolean": bool,
    "integer": int,
    "long": int,
    "string": str,
}


def check_reply(operation: OperationModel, body: bytes) -> None:
    shape, protocol = operation.output_shape, operation.service_model.protocol
    if protocol not in ("ec2", "query"):
        if shape is not None:
            check_json(shape, json.loads(body), operation.name)
        return
    root = ElementTree.fromstring(body)
    assert name_of(root) == f"{operation.name}Response", root.tag
    envelope = ("requestId", "ResponseMetadata") + (("return",) if shape is None else ())
    children = [child for child in root if name_of(child) not in envelope]
    if protocol == "query" and shape is not None:
        assert [name_of(child) for child in children] == [shape.serialization["resultWrapper"]], (
            operation.name
        )
        children = list(children[0])
    if shape is None:
        assert not children, f"{operation.name} has no result"
    else:
        check_members(shape, children, operation.name)


def name_of(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def members(shape: Any, present: list[str], path: str) -> dict[str, Shape]:
    """The structure's members by wire name, once those present are known and those required are present."""
    wire = {key: member.serialization.get("name", key) for key, member in shape.members.items()}
    assert len(set(present)) == len(present), f"{path} repeats a member: {present}"
    assert not set(present) - set(wire.values()), f"{path} has no {set(present) - set(wire.values())}"
    assert all(wire[key] in present for key in shape.required_members), (
        f"{path} needs {shape.required_members}"
    )
    return {wire[key]: member for key, member in shape.members.items()}


def check_members(shape: Shape, children: list[ElementTree.Element], path: str) -> None:
    known = members(shape, [name_of(child) for child in children], path)
    for child in children:
        check_xml(known[name_of(child)], child, f"{path}.{name_of(child)}")


def check_xml(shape: Any, element: ElementTree.Element, path: str) -> None:
    if shape.type_name == "structure":
        check_members(shape, list(element), path)
    elif shape.type_name == "list":
        for item in element:
            assert name_of(item) == shape.member.serialization.get("name", "member"), (
                f"{path}: {name_of(item)}"
            )
            check_xml(shape.member, item, f"{path}[]")
    else:
        text = element.text or ""
        assert len(element) == 0 and re.fullmatch(SCALARS[shape.type_name], text), f"{path}: {text!r}"
        check_enum(shape, text, path)


def check_json(shape: Any, value: Any, path: str) -> None:
    if shape.type_name == "structure":
        known = members(shape, list(value), path)
        for key, member in value.items():
            check_json(known[key], member, f"{path}.{key}")
    elif shape.type_name == "list":
        assert isinstance(value, list), path
        for item in value:
            check_json(shape.member, item, f"{path}[]")
    elif shape.type_name == "map":
        for key, item in value.items():
            check_enum(shape.key, key, path)
            check_json(shape.value, item, f"{path}.{key}")
    else:
        assert isinstance(value, JSON_TYPES.get(shape.type_name, (int, float))), f"{path}: {value!r}"
        check_enum(shape, value, path)


def check_enum(shape: Shape, value: object, path: str) -> None:
    allowed = shape.metadata.get("enum")
    assert not allowed or shape.name in OPEN_ENUMS or value in allowed, (
        f"{path}: {value!r} is not in {allowed}"
    )
