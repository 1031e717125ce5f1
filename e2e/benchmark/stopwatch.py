"""Timing commands, and waiting for what they serve."""

import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get(port: int, path: str) -> str:
    """Empty if the request fails."""
    try:
        return urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=60).read().decode()
    except OSError:
        return ""


def seconds_until(holds: Callable[[], object], interval: float = 0.01) -> float:
    start = time.monotonic()
    while not holds():
        if time.monotonic() - start > 300:
            raise TimeoutError
        time.sleep(interval)
    return time.monotonic() - start


def timed_command(command: list[str | Path], env: dict[str, str], exit_code: int = 0) -> str:
    """Its time and peak memory."""
    start = time.monotonic()
    # A child of this process would be charged with its memory.
    timed = subprocess.run(
        ["time", "-f", "%M", *command], env=env, capture_output=True, text=True, check=False
    )
    if timed.returncode != exit_code:
        raise RuntimeError(timed.stdout + timed.stderr)
    return f"{time.monotonic() - start:.2f} s, {int(timed.stderr.split()[-1]) >> 10} MiB"
