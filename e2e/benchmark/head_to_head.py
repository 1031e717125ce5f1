#!/usr/bin/env python3
"""Runs Tenon and Karpenter in turn on the same workloads, and prints a Markdown table.

Both get a real control plane, the same fake cloud, catalogue, prices, manifests and budgets. Bills,
evictions and calls come from the cloud's and the API server's records, memory and CPU time from
/proc. Karpenter listens on every interface, so run this in a network namespace:

    KARPENTER_BIN=... unshare --net sh -c 'ip link set lo up && e2e/benchmark/head_to_head.py TENON'
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
Figures = dict[str, float]

ZONES = ["us-east-1a", "us-east-1b", "us-east-1c"]
CLASS = Path(__file__).resolve().parent.parent / "scenarios/base/class.yaml"


def requirement(key: str, *values: str, operator: str = "In") -> Json:
    return {"key": key, "operator": operator, "values": list(values)}


POOL: Json = {
    "apiVersion": "karpenter.sh/v1",
    "kind": "NodePool",
    "metadata": {"name": "default"},
    "spec": {
        "disruption": {"consolidateAfter": "5s", "budgets": [{"nodes": "100%"}]},
        "template": {
            "spec": {
                "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
                "requirements": [
                    requirement("kubernetes.io/arch", "amd64"),
                    requirement("karpenter.sh/capacity-type", "on-demand"),
                    requirement("topology.kubernetes.io/zone", *ZONES),
                    requirement("karpenter.k8s.aws/instance-category", "c", "m", "r"),
                    requirement("karpenter.k8s.aws/instance-generation", "2", operator="Gt"),
                ],
            }
        },
    },
}


def deployment(name: str, replicas: int, cpu: str, memory: str, **more: Any) -> Json:
    return {"name": name, "replicas": replicas, "requests": {"cpu": cpu, "memory": memory}, **more}


def two_shapes(_: random.Random) -> list[Json]:
    return [deployment("small", 500, "900m", "3100Mi"), deployment("large", 500, "3500m", "28Gi")]


def services(draw: random.Random) -> list[Json]:
    """Forty services. Every fourth spreads over zones, and every tenth keeps one pod to a node."""
    deployments = []
    for index in range(40):
        name, millicores = f"service-{index}", draw.choice([100, 250, 500, 1000, 2000])
        memory = f"{millicores * draw.choice([1, 2, 4, 8])}Mi"
        service = deployment(name, draw.randint(3, 50), f"{millicores}m", memory)
        if index % 4 == 1:
            spread = {
                "maxSkew": 1,
                "topologyKey": "topology.kubernetes.io/zone",
                "whenUnsatisfiable": "DoNotSchedule",
                "labelSelector": {"matchLabels": {"app": name}},
            }
            service["podSpec"] = {"topologySpreadConstraints": [spread]}
        elif index % 10 == 0:
            service.update(replicas=draw.randint(3, 10), onePerNode=True)
        deployments.append(service)
    return deployments


def all_running(deployments: list[Json], count: Callable[[int], int]) -> Json:
    wanted = [
        {"pods": {"labels": {"app": held["name"]}, "state": "running", "count": count(held["replicas"])}}
        for held in deployments
    ]
    return {"expect": {"within": "10m", "that": wanted}}


def scaling_steps(deployments: list[Json], rest: str) -> list[Json]:
    def fewer(replicas: int) -> int:
        return round(replicas * 0.7)

    daemons = [
        {"name": f"agent-{index}", "kind": "DaemonSet", "requests": {"cpu": cpu, "memory": "64Mi"}}
        for index, cpu in enumerate(["50m", "100m", "100m", "100m"])
    ]
    return [
        *({"deploy": daemon} for daemon in daemons),
        {"say": "scale-up"},
        *({"deploy": held} for held in deployments),
        all_running(deployments, lambda replicas: replicas),
        {"say": "running"},
        {"wait": rest},
        {"say": "scale-in"},
        *(
            {"scale": {"object": f"deployment/{held['name']}", "replicas": fewer(held["replicas"])}}
            for held in deployments
        ),
        {"wait": rest},
        {"say": "end"},
    ]


def moments(record: Json) -> dict[str, float]:
    """When each `say` step came."""
    return {step["text"].split()[-1]: step["at"] for step in record["steps"]}


def scaling_figures(record: Json) -> Figures:
    at = moments(record)

    def bill(moment: float) -> float:
        return [sample for sample in record["samples"] if sample["at"] <= moment][-1]["costPerHour"]

    def evictions(start: float, end: float) -> int:
        evicted = (e for e in record["events"] if (e["source"], e["reason"]) == ("watch", "Evicted"))
        return sum(start <= event["at"] < end and "/agent-" not in event["object"] for event in evicted)

    final = bill(at["end"])
    during = (sample for sample in record["samples"] if at["scale-in"] <= sample["at"] <= at["end"])
    unsettled = [sample["at"] for sample in during if abs(sample["costPerHour"] - final) > 0.01 * final]
    return {
        "Seconds until every pod runs": at["running"] - at["scale-up"],
        "Bill then, $ an hour": bill(at["running"]),
        "Bill after a rest": bill(at["scale-in"]),
        "Evictions until then": evictions(0, at["scale-in"]),
        "Bill after scale-in by 30% and a rest": final,
        "Seconds until within 1% of that bill": max(unsettled, default=at["scale-in"]) - at["scale-in"],
        "Evictions after scale-in": evictions(at["scale-in"], at["end"]),
        "AWS calls": sum(call["service"] != "dns" for call in record["calls"]),
    }


def lone_pod_steps() -> list[Json]:
    """One pod, and then another whose first launch call finds everything sold out."""
    first, second = deployment("first", 1, "1", "1Gi"), deployment("second", 1, "3", "4Gi")
    sold_out = {
        "match": {"action": "CreateFleet", "dryRun": False},
        "error": "InsufficientInstanceCapacity",
        "times": 1,
    }
    return [
        {"wait": "10s"},
        {"say": "first"},
        {"deploy": first},
        all_running([first], lambda replicas: replicas),
        {"fault": sold_out},
        {"say": "second"},
        {"deploy": second},
        all_running([second], lambda replicas: replicas),
    ]


def lone_pod_figures(record: Json) -> Figures:
    at = moments(record)
    fleets = [
        call["at"] for call in record["calls"] if call["action"] == "CreateFleet" and call["at"] > at["first"]
    ]
    refused = next(moment for moment in fleets if moment > at["second"])
    launches = (e["at"] for e in record["events"] if (e["source"], e["reason"]) == ("cloud", "Launched"))
    return {
        "Seconds from a Deployment to the launch call": fleets[0] - at["first"],
        "Seconds from a capacity error to a launch": next(moment for moment in launches if moment > refused)
        - refused,
    }


@dataclass
class Usage:
    """What the controller's process has used so far."""

    peak_mib: float = 0
    cpu_seconds: float = 0
    writes: float = 0

    def update(self, process: Path, scrape: bool) -> None:
        status, ticks = (
            (process / "status").read_text(),
            (process / "stat").read_text().rsplit(")")[1].split(),
        )
        if peak := re.search(r"VmHWM:\s+(\d+)", status):
            self.peak_mib = int(peak[1]) / 1024
        self.cpu_seconds = (int(ticks[11]) + int(ticks[12])) / os.sysconf("SC_CLK_TCK")
        if scrape and (port := re.search(r"\0METRICS_PORT=(\d+)", (process / "environ").read_text())):
            metrics = (
                urllib.request.urlopen(f"http://127.0.0.1:{port[1]}/metrics", timeout=10).read().decode()
            )
            pattern = r'^client_go_request_total\{.*method="(?:POST|PUT|PATCH|DELETE)".*\} (\S+)'
            self.writes = sum(map(float, re.findall(pattern, metrics, re.MULTILINE)))


def controller_under(parent: int) -> Path | None:
    """The descendant that was given a metrics port."""
    children = (path.read_text().split() for path in Path(f"/proc/{parent}/task").glob("*/children"))
    for child in (pid for listed in children for pid in listed):
        process = Path(f"/proc/{child}")
        if found := controller_under(int(child)):
            return found
        if "\0METRICS_PORT=" in (process / "environ").read_text():
            return process
    return None


def run(tenon: str, controller: str, steps: list[Json], folder: Path) -> tuple[Json, Usage]:
    scenario = {
        "name": "run",
        "world": {"catalog": ["c*", "m*", "r*"]},
        "manifests": [str(CLASS), POOL],
        "steps": steps,
        "settle": {"within": "1m", "quietFor": "0s"},
    }
    folder.mkdir(parents=True)
    (folder / "run.yaml").write_text(json.dumps(scenario))
    command = [tenon, "chaos", "run", folder / "run.yaml", "--controller", controller, "--report", folder]
    usage, scraped = Usage(), time.monotonic()
    with subprocess.Popen(command, stdout=sys.stderr) as harness:
        while harness.poll() is None:
            # As often as Prometheus would.
            scrape = time.monotonic() - scraped > 30
            try:
                if process := controller_under(harness.pid):
                    usage.update(process, scrape)
            except OSError:
                pass  # The process ended while it was being read.
            scraped = time.monotonic() if scrape else scraped
            time.sleep(1)
    record = json.loads((folder / "run-0.json").read_text())
    if len(record["steps"]) < len(steps):
        sys.exit(f"{controller} did not finish the workload; see {folder}")
    return record, usage


def main() -> None:
    scaling = {"two-shapes": two_shapes, "services": services}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", help="the tenon program")
    parser.add_argument("--workload", action="append", choices=[*scaling, "lone-pod"], help="default: all")
    parser.add_argument("--controller", action="append", choices=["tenon", "karpenter"], help="default: both")
    parser.add_argument("--seed", type=int, default=1, help="draws the services")
    parser.add_argument("--rest", default="4m", help="how long consolidation gets, each time")
    parser.add_argument("--report", type=Path, help="a new folder in which to keep each run's record")
    options = parser.parse_args()
    controllers = options.controller or ["tenon", "karpenter"]
    folder = options.report or Path(tempfile.mkdtemp())

    print("| Workload | Measure |", " | ".join(name.title() for name in controllers), "|")
    print("| --- | --- |" + " ---: |" * len(controllers))
    for workload in options.workload or [*scaling, "lone-pod"]:
        columns = []
        for controller in controllers:
            draw = scaling.get(workload)
            steps = (
                scaling_steps(draw(random.Random(options.seed)), options.rest) if draw else lone_pod_steps()
            )
            record, usage = run(options.tenon, controller, steps, folder / workload / controller)
            used = {
                "API server writes": usage.writes,
                "Peak memory, MiB": usage.peak_mib,
                "CPU seconds": usage.cpu_seconds,
            }
            columns.append(scaling_figures(record) | used if draw else lone_pod_figures(record))
        for measure in columns[0]:
            print(
                f"| {workload} | {measure} |",
                " | ".join(f"{column[measure]:.4g}" for column in columns),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
