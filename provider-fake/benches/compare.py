#!/usr/bin/env python3
"""Measures the fake cloud: start-up, memory, 100,000 instances, and each call beside ministack and moto.

    pip install ministack 'moto[server]'
    cargo build --release -p tenon-provider-fake --example serve
    python3 provider-fake/benches/compare.py target/release/examples/serve   # or: PATH/tenon cloud

Linux only. Every server listens on loopback and gets the same bytes over a kept connection.
"""

import contextlib
import ctypes
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
    "AWS_REGION": "us-east-1",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ACCESS_KEY_ID": "fake",
    "AWS_SECRET_ACCESS_KEY": "fake",
    "AWS_EC2_METADATA_DISABLED": "true",
    # Or ministack would open a second port, and remove containers that it takes for its own.
    "IOT_MTLS_ENABLED": "0",
    "DOCKER_HOST": "unix:///nonexistent",
}
VERSIONS = {"ec2": "2016-11-15", "sts": "2011-06-15"}
SECONDS_PER_CALL = 1.5

Form = dict[str, object]


class Server:
    """A running emulator, and a client that costs next to nothing."""

    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.process, self.port = process, port
        self.connection: socket.socket | None = None
        self.ready_ms = 0.0

    def encode(self, service: str, form: Form) -> bytes:
        body = urlencode({"Version": VERSIONS[service]} | form)
        scope = f"Credential=fake/20260101/us-east-1/{service}/aws4_request"
        return (
            f"POST / HTTP/1.1\r\nHost: 127.0.0.1:{self.port}\r\nContent-Length: {len(body)}\r\n"
            f"Authorization: AWS4-HMAC-SHA256 {scope}, SignedHeaders=host, Signature=0\r\n"
            f"Content-Type: application/x-www-form-urlencoded\r\n\r\n{body}"
        ).encode()

    def send(self, request: bytes) -> bytes:
        connection = self.connection or socket.create_connection(("127.0.0.1", self.port))
        connection.sendall(request)
        reply = b""
        while b"\r\n\r\n" not in reply:
            reply += receive(connection)
        head, _, body = reply.partition(b"\r\n\r\n")
        length = int(head.lower().partition(b"content-length:")[2].split()[0])
        while len(body) < length:
            body += receive(connection)
        self.connection = None if b"connection: close" in head.lower() else connection
        assert head.split()[1] == b"200", body[:500]
        return body

    def find(self, element: str, form: Form) -> list[str]:
        return re.findall(f"<{element}>(.*?)<", self.send(self.encode("ec2", form)).decode())

    def cpu_seconds(self) -> float:
        """What the server has used so far, in all its threads."""
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(self.process.pid, ctypes.byref(clock)) == 0
        return time.clock_gettime(clock.value)

    def microseconds(self, service: str, form: Form, most: int = 2000) -> float:
        """The server's CPU time for one call, once warm. Unlike latency, it holds on a busy machine."""
        request, calls = self.encode(service, form), 0
        self.send(request)
        before, end = self.cpu_seconds(), time.monotonic() + SECONDS_PER_CALL
        while calls < 5 or (calls < most and time.monotonic() < end):
            self.send(request)
            calls += 1
        return (self.cpu_seconds() - before) / calls * 1e6

    def mebibytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1024


def receive(connection: socket.socket) -> bytes:
    chunk = connection.recv(1 << 20)
    if not chunk:
        raise ConnectionError("the server closed the connection")
    return chunk


@contextlib.contextmanager
def serve(command: list[str]) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    own = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "GATEWAY_PORT": str(port),
        "BIND_HOST": "127.0.0.1",
    }
    words, quiet = [word.format(port=port) for word in command], subprocess.DEVNULL
    start = time.perf_counter()
    with subprocess.Popen(words, env=ENVIRONMENT | own, stdout=quiet, stderr=quiet) as process:
        try:
            server = Server(process, port)
            while not server.ready_ms:
                assert process.poll() is None, f"{command[0]} ended"
                with contextlib.suppress(ConnectionError):
                    server.send(server.encode("ec2", {"Action": "DescribeSubnets"}))
                    server.ready_ms = (time.perf_counter() - start) * 1000
                time.sleep(0.001)
            yield server
        finally:
            process.terminate()


def launch(server: Server, count: int, group: str) -> Form:
    images = {
        "Action": "DescribeImages",
        "Filter.1.Name": "architecture",
        "Filter.1.Value.1": "x86_64",
    }
    return {
        "Action": "RunInstances",
        "ImageId": server.find("imageId", images)[0],
        "InstanceType": "m5.large",
        "MinCount": count,
        "MaxCount": count,
        "TagSpecification.1.ResourceType": "instance",
        "TagSpecification.1.Tag.1.Key": "group",
        "TagSpecification.1.Tag.1.Value": group,
    }


def lookups(server: Server) -> dict[str, Form]:
    [one] = server.find("instanceId", launch(server, 1, "needle"))
    return {
        "DescribeInstances by id": {"Action": "DescribeInstances", "InstanceId.1": one},
        "DescribeInstances by tag": {
            "Action": "DescribeInstances",
            "Filter.1.Name": "tag:group",
            "Filter.1.Value.1": "needle",
        },
        "CreateTags": {
            "Action": "CreateTags",
            "ResourceId.1": one,
            "Tag.1.Key": "k",
            "Tag.1.Value": "v",
        },
    }


def measure(command: list[str]) -> dict[str, float]:
    with serve(command) as server:
        figures = {
            "Ready, ms": server.ready_ms,
            "Ready, CPU ms": server.cpu_seconds() * 1000,
            "Idle memory, MiB": server.mebibytes(),
        }
        [gone, *_] = server.find("instanceId", launch(server, 100, "haystack"))
        calls = lookups(server) | {
            "DescribeSubnets": {"Action": "DescribeSubnets"},
            "DescribeInstanceTypes, one": {
                "Action": "DescribeInstanceTypes",
                "InstanceType.1": "m5.large",
            },
            "TerminateInstances": {
                "Action": "TerminateInstances",
                "InstanceId.1": gone,
            },
        }
        figures["GetCallerIdentity, CPU µs"] = server.microseconds("sts", {"Action": "GetCallerIdentity"})
        figures |= {f"{name}, CPU µs": server.microseconds("ec2", form) for name, form in calls.items()}
        figures["RunInstances, CPU µs"] = server.microseconds("ec2", launch(server, 1, "more"), most=200)
        return figures


def at_scale(command: list[str]) -> None:
    with serve(command) as server:
        calls = lookups(server)
        before = {name: server.microseconds("ec2", form) for name, form in calls.items()}
        for batch in range(1000):
            server.send(server.encode("ec2", launch(server, 100, f"batch-{batch}")))
        print("\n| CPU µs | 1 instance | 100,001 instances |\n| --- | --- | --- |")
        for name, form in calls.items():
            print(f"| {name} | {before[name]:.0f} | {server.microseconds('ec2', form):.0f} |")
        print(f"\nMemory with 100,001 instances: {server.mebibytes():.0f} MiB")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    fake = [*sys.argv[1:], "--listen=127.0.0.1:{port}"]
    peers = {
        "ministack": ["ministack"],
        "moto": ["moto_server", "--host=127.0.0.1", "--port={port}"],
    }
    own, others = measure(fake), {}
    for name, command in peers.items():
        if shutil.which(command[0]):
            others[name] = measure(command)
        else:
            print(f"skipped: {name} is not installed", file=sys.stderr)
    print("| | " + " | ".join(["Fake cloud", *others]) + " |\n|" + " --- |" * (len(others) + 2))
    for row, figure in own.items():
        cells = [f"{peer[row]:,.0f} ({peer[row] / figure:.1f}x)" for peer in others.values()]
        print("| " + " | ".join([row, f"{figure:,.0f}", *cells]) + " |")
    at_scale(fake)


if __name__ == "__main__":
    main()
