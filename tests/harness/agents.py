"""Agents whose instructions are their names, so that one scripted model can play them all."""

from collections import defaultdict

from tests.harness.model import call


def agent(name, **fields):
    return {"model": "m", "instructions": name, **fields}


def ask(name, task="Do your part."):
    return call(name, task=task)


def cast(model, **parts):
    """Scripts each agent: `name=[step for its first round, for its second, ...]`. Returns each agent's requests."""
    asked = defaultdict(list)

    def play(seen):
        messages = seen.json["messages"]
        name = messages[0]["content"] if messages[0]["role"] == "system" else "other"
        asked[name].append(seen.json)
        if seen.json.get("tool_choice") == "none":
            return "Done."
        roles = [message["role"] for message in reversed(messages)]
        step = parts[name][min(roles[: roles.index("user")].count("assistant"), len(parts[name]) - 1)]
        return step(seen.json) if callable(step) else step

    model.script(play)
    return asked


def names_offered(request):
    return [each["function"]["name"] for each in request.get("tools", ())]


def results_in(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def tree(answer):
    """Each call as "parent/name: status", sorted."""
    entries = {entry["id"]: entry for entry in answer["ran"]}

    def path(entry):
        return (path(entries[entry["parent"]]) if "parent" in entry else ()) + (entry["name"],)

    lines = sorted(
        (path(entry), entry["status"] + ", replayed" * entry.get("replayed", 0)) for entry in entries.values()
    )
    return [f"{'/'.join(names)}: {status}" for names, status in lines]
