"""Pieces of OpenAPI descriptions."""

TEXT = {"type": "string"}
LIST = {"type": "array", "items": TEXT}


def obj(*required, **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def body(schema, *media, required=False, **more):
    """An operation that takes this body, as JSON unless media types are given."""
    content = {name: {"schema": schema, **more} for name in media or ["application/json"]}
    return {"requestBody": {"content": content} | ({"required": True} if required else {})}
