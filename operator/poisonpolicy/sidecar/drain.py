"""`poisonpolicy drain`, the preStop hook. It races the app's shutdown, so it imports next to nothing."""

import argparse
import socket
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=int, required=True, help="the sidecar's own port")


def run(arguments: argparse.Namespace) -> int:
    try:
        with socket.create_connection(("127.0.0.1", arguments.port), timeout=5) as connection:
            connection.sendall(b"POST /drain HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 0\r\n\r\n")
            answer = connection.makefile("rb").readline()
    except OSError as error:
        sys.exit(f"no sidecar answers on port {arguments.port}: {error}")
    if not answer.startswith(b"HTTP/1.1 200 "):
        sys.exit(f"what listens on port {arguments.port} did not accept the drain: is it the sidecar?")
    return 0
