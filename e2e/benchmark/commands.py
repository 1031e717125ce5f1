#!/usr/bin/env python3
"""Times the commands on a team's manifests, at the usual size and at ten times that, and prints a table."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from meter import LOOPBACK_AWS
from stopwatch import free_port, get, seconds_until, timed_command
from workloads import CLASS, Json, Service, mixed, pool

# Pools and Deployments.
SIZES = [(5, 10), (50, 100)]
ENV = os.environ | LOOPBACK_AWS

Timings = Iterator[tuple[str, str]]


def deployment(service: Service) -> Json:
    labels = {"app": service.name}
    requests = {"cpu": f"{service.millicores}m", "memory": f"{service.mebibytes}Mi"}
    container = {"name": "main", "image": "pause", "resources": {"requests": requests}}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    spec = {"replicas": service.replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": service.name}, "spec": spec}


def write(path: Path, objects: list[Json]) -> Path:
    path.write_text("\n---\n".join(map(json.dumps, objects)))
    return path


def time_offline(tenon: str, folder: Path, manifests: list[str | Path], pods: int) -> Timings:
    yield "`catalog`", timed_command([tenon, "catalog", *manifests], ENV)
    yield "`plan`", timed_command([tenon, "plan", *manifests], ENV)
    running = {"expect": {"within": "10m", "that": [{"pods": {"state": "running", "count": pods}}]}}
    scenario = write(folder / "scenario.yaml", [{"steps": [running]}])
    chaos = [tenon, "chaos", "run", scenario, "--cluster", "sim", *manifests]
    yield "`chaos run --cluster sim`, until they settle", timed_command(chaos, ENV)
    yield "The same with `--report`", timed_command([*chaos, "--report", folder / "report"], ENV)


def start(command: list[str | Path], env: dict[str, str], started: ExitStack) -> subprocess.Popen[bytes]:
    process = started.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL))
    started.callback(process.terminate)
    return process


class Replica:
    def __init__(self, tenon: str, env: dict[str, str], started: ExitStack) -> None:
        self.metrics, self.probes = free_port(), free_port()
        ports = {"METRICS_PORT": str(self.metrics), "HEALTH_PROBE_PORT": str(self.probes)}
        own = {"BIND_ADDRESS": "127.0.0.1", "DISABLE_CLUSTER_STATE_OBSERVABILITY": "true"}
        self.process = start([tenon, "controller"], env | ports | own, started)

    def leads(self) -> bool:
        lines = get(self.metrics, "/metrics").splitlines()
        return any(it.startswith("leader_election_master_status") and float(it.split()[-1]) for it in lines)


def time_live(tenon: str, folder: Path, manifests: list[str | Path], pods: int) -> Timings:
    with ExitStack() as started:
        start([tenon, "up", "--no-controller", "--dir", folder, *manifests], ENV, started)
        yield "`up`, to ready", f"{seconds_until((folder / 'env').exists):.1f} s"
        exports = (shlex.split(line)[1].split("=", 1) for line in (folder / "env").read_text().splitlines())
        env = ENV | {name: value.replace("$PATH", ENV["PATH"]) for name, value in exports}
        listing = ["kubectl", "get", "pods", "--no-headers"]
        seconds_until(lambda: subprocess.check_output(listing, env=env).count(b"Pending") == pods, 2)

        cloud = int(env["AWS_ENDPOINT_URL"].rsplit(":")[-1])
        leader = Replica(tenon, env, started)
        to_launch = seconds_until(lambda: "i-" in get(cloud, "/_fake/instances"))
        yield "From the controller's start to its first launch", f"{to_launch:.2f} s"
        seconds_until(lambda: subprocess.check_output(listing, env=env).count(b"Running") == pods, 2)
        yield "`doctor`", timed_command([tenon, "doctor"], env)

        for ending in [signal.SIGTERM, signal.SIGKILL]:
            standby = Replica(tenon, env, started)
            seconds_until(lambda it=standby: get(it.probes, "/readyz"))
            time.sleep(3.5)  # Midway between two of its tries for the Lease.
            leader.process.send_signal(ending)
            yield f"From the leader's {ending.name} to a new leader", f"{seconds_until(standby.leads):.1f} s"
            leader = standby


def measure(tenon: str, pools: int, deployments: int) -> dict[str, str]:
    services = mixed(seed=0, count=deployments)
    pods = sum(service.replicas for service in services)
    objects = [pool("10%") | {"metadata": {"name": f"pool-{index}"}} for index in range(pools)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        manifests = ["-f", CLASS, "-f", write(folder / "team.yaml", objects + [*map(deployment, services)])]
        return {
            "Command": f"{pools} pools, {pods:,} pods",
            "---": "---:",
            **dict(time_offline(tenon, folder, manifests, pods)),
            **dict(time_live(tenon, folder / "sandbox", manifests, pods)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tenon", help="the tenon program")
    tenon = parser.parse_args().tenon
    columns = [measure(tenon, *size) for size in SIZES]
    for what in columns[0]:
        print(f"| {what} | {' | '.join(column[what] for column in columns)} |")


if __name__ == "__main__":
    main()
