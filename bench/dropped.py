"""Packets vanish in mid-stream, as when a NAT forgets a connection. The clocks are set to an hour.

Needs root, iproute2, nftables and curl. All traffic stays in two network namespaces of its own.
"""

import os
import subprocess
import tempfile
from contextlib import ExitStack
from time import monotonic, sleep

from bench.rig import STALLPROXY, verdict

NEAR, FAR = (f"stallproxy-{name}-{os.getpid()}" for name in ("near", "far"))
FAR_ADDRESS = "192.0.2.2"
DROPPED, SPARED = 8001, 8002
GIVE_UP = 120


def run(command: str, script: str | None = None) -> None:
    subprocess.run(command.split(), input=script, text=True, check=True)


def start(stack: ExitStack, space: str, argv: list[str]) -> subprocess.Popen[bytes]:
    home = stack.enter_context(tempfile.TemporaryDirectory())
    environ = {"PATH": os.environ["PATH"], "HOME": home}
    argv = ["ip", "netns", "exec", space, *argv]
    process = stack.enter_context(
        subprocess.Popen(argv, env=environ, cwd=home, stdout=subprocess.PIPE)
    )
    stack.callback(process.kill)
    assert process.stdout is not None
    process.stdout.readline()  # a server's banner, or a stream's first line
    return process


def silent_stream(stack: ExitStack, port: int) -> subprocess.Popen[bytes]:
    start(stack, FAR, [*STALLPROXY, "mock", f"--host={FAR_ADDRESS}", f"--port={port}"])
    clocks = [f"--{name}-timeout=1h" for name in ("first", "gap", "progress")]
    flags = [f"--upstream=http://{FAR_ADDRESS}:{port}", f"--port={port}", "--log-level=error"]
    start(stack, NEAR, [*STALLPROXY, *flags, *clocks])
    url, body = f"http://127.0.0.1:{port}/v1/chat/completions", '{"model":"stall","stream":true}'
    return start(stack, NEAR, ["curl", "-sN", f"-m{GIVE_UP}", url, "-d", body])


def main() -> None:
    with ExitStack() as stack:
        for space in (NEAR, FAR):
            run(f"ip netns add {space}")
            stack.callback(run, f"ip netns delete {space}")
        run(f"ip -n {NEAR} link add wire type veth peer name wire netns {FAR}")
        for space, address in ((NEAR, "192.0.2.1"), (FAR, FAR_ADDRESS)):
            run(f"ip -n {space} address add {address}/30 dev wire")
            run(f"ip -n {space} link set wire up")
            run(f"ip -n {space} link set lo up")
        spared, dropped = silent_stream(stack, SPARED), silent_stream(stack, DROPPED)
        sleep(1)
        chain = f"chain in {{ type filter hook input priority 0; tcp dport {DROPPED} drop; }}"
        run(f"ip netns exec {FAR} nft -f -", f"table ip loss {{\n{chain}\n}}\n")
        began = monotonic()
        last = dropped.communicate()[0].strip().rpartition(b"\n")[2].decode()
        took = monotonic() - began
        print(f"after {took:.1f} s: {last}")
        sleep(15)
        verdict(
            {
                "keepalive found it in about a minute": "TCP keepalive" in last and took < 75,
                "a stream as silent, on a live path, is still open": spared.poll() is None,
            }
        )


if __name__ == "__main__":
    main()
