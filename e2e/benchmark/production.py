#!/usr/bin/env python3
"""Sums up runs of e2e/scenarios/production/burst.yaml or scale-in.yaml as a Markdown table.

tenon chaos run --cluster sim --seeds 0..20 --report OUT e2e/scenarios/production/scale-in.yaml
e2e/benchmark/production.py OUT
"""

import argparse
import json
from bisect import bisect_right
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

Json = dict[str, Any]


class Node(NamedTuple):
    launched: float
    initialized: float


def sample_at(run: Json, at: float) -> Json:
    samples: list[Json] = run["samples"]
    return [sample for sample in samples if sample["at"] <= at][-1]


def over_bound(run: Json, name: str) -> float:
    mark = run["marks"][name]
    return float(sample_at(run, mark["at"])["costPerHour"] / mark["boundPerHour"])


def events(run: Json, source: str, reason: str) -> list[Json]:
    return [event for event in run["events"] if (event["source"], event["reason"]) == (source, reason)]


def logs(run: Json, message: str) -> list[Json]:
    lines = (line for line in run["logs"] if message in line["text"])
    return [json.loads(line["text"]) | {"at": line["at"]} for line in lines]


def bindings(run: Json) -> dict[str, Node]:
    """The node of each pod that Tenon bound."""
    launched = {log["claim"]: log["at"] for log in logs(run, "launched an instance")}
    nodes = {log["node"]: Node(launched[log["claim"]], log["at"]) for log in logs(run, "initialized a node")}
    bound = (
        (event["object"], event["message"].split()[-1]) for event in events(run, "kubernetes", "Scheduled")
    )
    return {pod: nodes[node] for pod, node in bound if node in nodes}


def binding_figures(run: Json) -> dict[str, float]:
    running, nodes = run["marks"]["running"]["at"], bindings(run)
    waits = [wait for wait in run["podWaits"] if wait["pod"] in nodes and wait["until"]]
    first = [wait for wait in waits if wait["at"] < running]
    delays = [wait["until"] - max(wait["at"], nodes[wait["pod"]].initialized) for wait in first]
    # A hard spread holds a pod back until another zone's node is there, or the scheduler places a sibling.
    placed = [wait["until"] for wait in run["podWaits"] if wait["pod"] not in nodes and wait["until"]]
    news = sorted([node.initialized for node in nodes.values()] + [wait["at"] for wait in first] + placed)
    since_news = [wait["until"] - news[bisect_right(news, wait["until"]) - 1] for wait in first]
    moved = {event["object"] for event in events(run, "watch", "Replaces")}
    waited = sum(wait["pod"] in moved and nodes[wait["pod"]].launched > wait["at"] for wait in waits)
    stranded = logs(run, "are planned again")
    return {
        "Pods that are stranded, and planned again": sum(
            log["pods"] for log in stranded if log["at"] < running
        ),
        "Pods that are bound within 2 s of their node being initialized, %": 100
        * mean(it <= 2 for it in delays),
        "Longest from the last thing that a pod waited for to its binding, s": max(since_news),
        "Moved pods that wait for a further node, %": 100 * waited / max(len(moved), 1),
    }


def figures(run: Json) -> dict[str, float]:
    running, settled = (run["marks"][name]["at"] for name in ["running", "settled"])
    pods = sample_at(run, settled)["runningPods"]
    evictions = [event["at"] for event in events(run, "watch", "Evicted")]
    found = {
        "Until every pod runs, s": running,
        "Nodes once every pod runs": sample_at(run, running)["instances"],
        "Bill once every pod runs, over the bound": over_bound(run, "running"),
        "Evictions after the scale-up, % of the pods": 100 * sum(at < settled for at in evictions) / pods,
        "Bill once settled, over the bound": over_bound(run, "settled"),
        "AWS calls until then, but for polls of the queue": sum(
            call["at"] < settled and call["service"] != "dns" and call["action"] != "ReceiveMessage"
            for call in run["calls"]
        ),
    }
    if "scaled-in" in run["marks"]:
        found["Bill after scale-in, over the bound"] = over_bound(run, "scaled-in")
        found["Evictions after scale-in"] = sum(at >= settled for at in evictions)
    return found | (binding_figures(run) if bindings(run) else {})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("reports", type=Path, help="the folder that --report wrote")
    runs = [
        figures(json.loads(path.read_text())) for path in sorted(parser.parse_args().reports.glob("*.json"))
    ]
    if not runs:
        parser.error("the folder holds no run")
    print(f"| Over {len(runs)} runs | Mean | Least | Most |\n| --- | ---: | ---: | ---: |")
    for measure in runs[0]:
        values = [run[measure] for run in runs]
        print(f"| {measure} | {mean(values):.4g} | {min(values):.4g} | {max(values):.4g} |")


if __name__ == "__main__":
    main()
