"""nginx as the app: it costs little, and its log shows which messages it took."""

import socket
from contextlib import contextmanager

from poisonpolicy.sandbox.process import LOOPBACK, Process, free_port, is_listening
from tests.support.programs import program

# A message's number travels in the header `number`, at this width, so that the log's size counts its lines.
NUMBER_DIGITS = 8
LOG_NAME = "done.log"
_LINE_BYTES = len("1700000000.000 \n") + NUMBER_DIGITS

# nginx cannot sleep, so a slow message waits for a server that never answers. And `return` answers
# before the body has arrived, so /whole first passes the request to itself, which makes it read the body.
# Dapr has a dot in the names of its headers, which only an `if` can spell.
_CONFIG = """
daemon off;
master_process off;
pid {folder}/nginx.pid;
events {{ worker_connections 2048; }}
http {{
    {temporary_paths}
    client_max_body_size 0;
    client_body_buffer_size 2m;
    keepalive_requests 100000000;
    map $status $done {{ 204 1; }}
    map $http_x_message_kind$http_x_poison_attempt $fails {{ flaky1 1; }}
    log_format done '$msec $number';
    ignore_invalid_headers off;
    access_log {log} done if=$done;
    upstream itself {{ server 127.0.0.1:{port}; keepalive 64; }}
    server {{
        listen 127.0.0.1:{port} backlog=1024;
        set $number $http_x_message_number;
        if ($http_metadata.number ~ (.+)) {{ set $number $1; }}
        location /dapr/ {{ return 404; }}
        location / {{
            proxy_connect_timeout {slow_ms}ms;
            proxy_read_timeout {slow_ms}ms;
            proxy_pass_request_body off;
            error_page 504 = @late;
            if ($fails) {{ return 500; }}
            if ($http_x_message_kind != slow) {{ return 204; }}
            proxy_pass http://127.0.0.1:{silent_port};
        }}
        location @late {{ return 204; }}
        location /whole {{
            proxy_http_version 1.1;
            proxy_pass_request_body off;
            proxy_set_header Content-Length "";
            proxy_set_header Connection "";
            proxy_pass http://itself/unlogged;
        }}
        location /unlogged {{ access_log off; return 204; }}
    }}
}}
"""


class Nginx:
    """Answers 204. By the header `kind`: `flaky` gets a 500 at its first attempt, and `slow` comes late."""

    def __init__(self, folder):
        self.port = free_port()
        self._log = folder / LOG_NAME

    @property
    def done(self):
        return self._log.stat().st_size // _LINE_BYTES

    def done_at(self):
        """When each message was first answered with 204, by its number."""
        lines = self._log.read_text().split("\n")[:-1]
        return {int(number): float(at) for at, number in map(str.split, reversed(lines))}


@contextmanager
def open_nginx(folder, slow_ms=100):
    nginx = Nginx(folder)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    with socket.create_server((LOOPBACK, 0)) as silent:
        config = _CONFIG.format(
            folder=folder,
            log=folder / LOG_NAME,
            port=nginx.port,
            slow_ms=slow_ms,
            silent_port=silent.getsockname()[1],
            temporary_paths=" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds),
        )
        (folder / "nginx.conf").write_text(config)
        command = [program("nginx"), "-p", folder, "-e", "stderr", "-c", folder / "nginx.conf"]
        with Process("nginx", command, log=folder / "nginx.log") as process:
            process.wait_until(lambda: is_listening(nginx.port))
            yield nginx
