"""Machines, for a terminal."""

from typing import Any

from ferrum.cli.common.formats import count, when
from ferrum.cli.common.tables import table

Json = dict[str, Any]


def headline(machine: Json) -> str:
    fault = f": {machine['fault']}" if machine["fault"] else ""
    return f"{machine['name']} ({machine['id']}) is {_state(machine)}{fault}"


def detail(machine: Json) -> str:
    driver = ", ".join(filter(None, (machine[key] for key in ("driver", "isolation", "size"))))
    lines = [headline(machine), f"driver: {driver}"]
    lines += [f"not stopped: {gap}" for gap in machine["isolation_gaps"]]
    lines += [f"allowed: {', '.join(machine['allowed']) or 'nothing'}", ""]
    rows = [
        [
            when(one["started_at"]),
            one["action"],
            one["principal"] or "-",
            one["state_after"] if one.get("ended_at") else "under way",
            one["note"],
        ]
        for one in machine["actions"]
    ]
    return "\n".join([*lines, _table(["When", "Action", "By", "Led to", "Note"], rows)])


def machines(listed: list[Json]) -> str:
    rows = [
        [one["name"], _state(one), one["driver"], one["size"], when(one["used_at"]), one["id"]]
        for one in listed
    ]
    header = ["Name", "State", "Driver", "Size", "Used", "ID"]
    return _table(header, rows) if rows else "No machines. Try `ferrum machine create dev`."


def snapshots(listed: list[Json]) -> str:
    rows = [
        [
            one["name"],
            one["driver"],
            when(one["created_at"]) if one["ready"] else "under way",
            one["snapshot_id"],
        ]
        for one in listed
    ]
    return _table(["Name", "Driver", "Taken", "ID"], rows) if rows else "No snapshots."


def copied(result: Json) -> str:
    files, left_out = result["files"], ", ".join(result.get("left_out", ()))
    summary = f"Copied {count(files, 'file')}, {int(result['bytes']):,} bytes."
    return (
        f"{summary} Left out, as links, devices, environments or git's: {left_out}"
        if left_out
        else summary
    )


def _state(machine: Json) -> str:
    return ", ".join(filter(None, (machine["state"], machine["task"])))


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(table(header, rows, texts=len(header)))
