#!/usr/bin/env python3
"""Times the controller and the commands on a cluster with 30 pods a node, and prints a table.

The cluster is served by a stand-in for the API server, and its budget allows no disruption, so every
consolidation pass is worked out and none is carried out.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from canned_server import CannedServer
from meter import LOOPBACK_AWS, Usage
from stopwatch import free_port, get, seconds_until, timed_command
from workloads import HOSTNAME, ZONE, Json, pool

PODS_PER_NODE, REPLICAS = 30, 50
LONG_AGO = "2026-01-01T00:00:00Z"
SIZE = {"cpu": "63770m", "memory": "233Gi", "pods": "737"}
DISCOVERY = [{"tags": {"karpenter.sh/discovery": "tenon"}}]
NODE_CLASS: Json = {
    "apiVersion": "karpenter.k8s.aws/v1",
    "kind": "EC2NodeClass",
    "metadata": {"name": "default", "generation": 1},
    "spec": {
        "role": "KarpenterNodeRole-tenon",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": DISCOVERY,
        "securityGroupSelectorTerms": DISCOVERY,
    },
}


def true(*names: str) -> list[Json]:
    return [
        {"type": name, "status": "True", "reason": name, "lastTransitionTime": LONG_AGO} for name in names
    ]


def pod(name: str, service: int, spec: Json, status: Json) -> Json:
    """About 4 kB, half of it `managedFields`."""
    draw = random.Random(service)
    millicores = draw.choice([250, 500, 1000, 1500, 2000, 3000])
    requests = {"cpu": f"{millicores}m", "memory": f"{millicores * draw.randint(1, 6)}Mi"}
    variables = [{"name": f"SETTING_{index}", "value": f"value-{index}"} for index in range(20)]
    managed = {
        f'k:{{"name":"SETTING_{index}"}}': {".": {}, "f:name": {}, "f:value": {}} for index in range(30)
    }
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"service-{service}", "uid": str(service)}
    metadata = {
        "name": name,
        "namespace": "default",
        "creationTimestamp": LONG_AGO,
        "labels": {"app": f"service-{service}"},
        "ownerReferences": [owner],
        "managedFields": [{"manager": "kube-controller-manager", "fieldsV1": managed}],
    }
    spec = spec | {"containers": [{"name": "main", "env": variables, "resources": {"requests": requests}}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status}


def cluster(nodes: int) -> Iterator[tuple[str, Json]]:
    node_pool = pool("0")
    yield from [("ec2nodeclasses", NODE_CLASS), ("nodepools", node_pool)]
    for index in range(nodes):
        name, zone = f"node-{index}", f"us-east-1{'abc'[index % 3]}"
        labels = {
            HOSTNAME: name,
            ZONE: zone,
            "kubernetes.io/arch": "amd64",
            "kubernetes.io/os": "linux",
            "node.kubernetes.io/instance-type": "m6a.16xlarge",
            "karpenter.sh/nodepool": "default",
            "karpenter.sh/capacity-type": "on-demand",
            "karpenter.sh/initialized": "true",
            "karpenter.k8s.aws/instance-category": "m",
            "karpenter.k8s.aws/instance-generation": "6",
        }
        metadata = {"name": name, "labels": labels, "creationTimestamp": LONG_AGO}
        metadata |= {"finalizers": ["karpenter.sh/termination"]}
        metadata |= {"annotations": {"karpenter.k8s.aws/tagged": "true"}}
        instance, size = (
            {"providerID": f"aws:///{zone}/i-{index:017x}"},
            {"capacity": SIZE, "allocatable": SIZE},
        )
        node = {"spec": instance, "status": size | {"conditions": true("Ready")}}
        yield "nodes", {"apiVersion": "v1", "kind": "Node", "metadata": metadata} | node
        status = (
            instance | size | {"nodeName": name, "conditions": true("Launched", "Registered", "Initialized")}
        )
        claim = {"spec": node_pool["spec"]["template"]["spec"] | {"expireAfter": "Never"}, "status": status}
        yield (
            "nodeclaims",
            {"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata} | claim,
        )
    running = {
        "phase": "Running",
        "conditions": true("PodScheduled", "Initialized", "ContainersReady", "Ready"),
    }
    for index in range(nodes * PODS_PER_NODE):
        yield "pods", pod(f"pod-{index}", index // REPLICAS, {"nodeName": f"node-{index % nodes}"}, running)


def time_until(what: str, holds: Callable[[], object], interval: float = 0.005) -> None:
    print(f"| {what} | {seconds_until(holds, interval):.2f} s |", flush=True)


def time_controller(tenon: str, server: CannedServer, env: dict[str, str], started: ExitStack) -> None:
    cloud, metrics, probes = (free_port() for _ in range(3))
    env = env | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{cloud}",
        "CLUSTER_NAME": "tenon",
        "LOG_LEVEL": "error",
    }
    env |= {"METRICS_PORT": str(metrics), "HEALTH_PROBE_PORT": str(probes), "BIND_ADDRESS": "127.0.0.1"}
    listen = ["--listen", f"127.0.0.1:{cloud}", "--dns-listen", "127.0.0.1:0"]
    for command in [["cloud", *listen], ["controller", "--disable-leader-election"]]:
        process = started.enter_context(
            subprocess.Popen([tenon, *command], env=env, stdout=subprocess.DEVNULL)
        )
        started.callback(process.kill)
    time_until("From start to ready", lambda: get(probes, "/readyz"), 0.1)
    # The controller stamps each claim, at its usual rate of requests.
    time.sleep(10 + len(server.objects["nodes"]) / 100)

    def print_memory(what: str) -> None:
        usage = Usage()
        usage.read(Path(f"/proc/{process.pid}"))
        print(f"| {what} | {usage.peak_mib:.0f} MiB |")

    waiting = {
        "phase": "Pending",
        "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
    }
    claims = len(server.objects["nodeclaims"])
    server.put("pods", pod("new", 0, {"nodeSelector": {"karpenter.k8s.aws/instance-category": "r"}}, waiting))
    time_until("From a pending pod to its claim", lambda: len(server.objects["nodeclaims"]) > claims)
    print_memory("Peak memory")
    time_until("`/metrics`", lambda: get(metrics, "/metrics"))
    text = get(metrics, "/metrics")
    print_memory(f"Peak memory with `/metrics`, which is {len(text) >> 20} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", help="the tenon program")
    parser.add_argument("nodes", type=int)
    options = parser.parse_args()
    server = CannedServer()
    for plural, body in cluster(options.nodes):
        server.put(plural, body)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    with ExitStack() as started:
        folder = Path(started.enter_context(tempfile.TemporaryDirectory()))
        kubeconfig = {
            "clusters": [{"name": "it", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "current-context": "it",
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        env = LOOPBACK_AWS | {"PATH": os.environ["PATH"], "KUBECONFIG": str(folder / "kubeconfig")}
        dump = folder / "dump.json"
        items = ",".join(text for held in server.objects.values() for text in held.values())
        dump.write_text(f'{{"apiVersion":"v1","kind":"List","items":[{items}]}}')

        print(f"| Measure | {options.nodes:,} nodes |\n| --- | ---: |")
        plan = [options.tenon, "plan", "-f", str(dump)]
        print(f"| `plan` on its dump of {len(items) // 10**6} MB | {timed_command(plan, env)} |")
        for command in [["explain", "node/node-0"], ["explain", "pod/pod-0"]]:
            print(f"| `{' '.join(command)}` | {timed_command([options.tenon, *command], env)} |")
        time_controller(options.tenon, server, env, started)


if __name__ == "__main__":
    main()
