"""An app that does what each message tells it to, and writes down what it saw.

Run as `scripted_app.py PORT FOLDER`. A body is `VERB NUMBER ...`, and a verb in the file FOLDER/mode
overrides that of every message, up to the Unix time that may follow it. The verbs:

    ok, fail, reject   answer 204, 500, 422
    status=N           answer N
    flaky=N            answer 500 to the first N attempts
    slow=SECONDS       answer 204 after that long
    stumble=SECONDS    as slow, on the first attempt only
    queued=SECONDS     as slow, one message at a time
    busy=RETRY-AFTER   answer 503, with that header unless it is empty
    capacity=N         answer 429 while N others are running
    hang               never answer
    freeze             stop the whole app, which still accepts connections
    kill, killpod      die; or kill the sidecar in FOLDER/sidecar.pid and then die
    backfire           answer 500, and as killpod 20 ms later
    raw=NAME           send the file FOLDER/NAME as the reply, and close unless the name ends in .open
"""

import asyncio
import hashlib
import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import httptools
import uvloop

FOLDER = Path(sys.argv[2])
CALLS = os.open(FOLDER / "calls.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
WORK_SECONDS = float(os.environ.get("WORK_SECONDS", "0"))
running = set()
one_worker = asyncio.Lock()


def kill_pod():
    with suppress(ProcessLookupError):
        os.kill(int((FOLDER / "sidecar.pid").read_text()), signal.SIGKILL)
    os._exit(1)


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport
        self.parser = httptools.HttpRequestParser(self)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_message_begin(self):
        self.headers, self.chunks, self.path = {}, [], ""

    def on_url(self, url):
        self.path += url.decode()

    def on_header(self, name, value):
        self.headers[name.decode().lower()] = value.decode()

    def on_body(self, chunk):
        self.chunks.append(chunk)

    def on_message_complete(self):
        if self.parser.get_method() == b"POST":
            running.add(task := asyncio.create_task(self.handle(b"".join(self.chunks))))
            task.add_done_callback(running.discard)
        else:
            self.reply(405)

    def reply(self, status, body=b"", header=b""):
        self.transport.write(
            b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n%b\r\n%b" % (status, len(body), header, body)
        )

    def note(self, body, **what):
        call = {"at": time.time(), "body": body[:400].decode("latin-1"), "size": len(body)} | what
        os.write(CALLS, json.dumps(call).encode() + b"\n")

    async def handle(self, body):
        digest = hashlib.sha1(body).hexdigest()
        self.note(body, headers=self.headers, path=self.path, running=len(running), sha1=digest)
        mode, _, until = (FOLDER / "mode").read_text().partition(" ")
        if until and time.time() >= float(until):
            mode = ""
        order = mode or body[:100].split(b" ")[0].decode("latin-1")
        verb, _, argument = order.partition("=")
        if WORK_SECONDS:
            await asyncio.sleep(WORK_SECONDS)
        match verb:
            case "fail":
                return self.reply(500, b"cannot handle " + body[:40])
            case "reject":
                return self.reply(422, b"not an order")
            case "status":
                return self.reply(int(argument))
            case "flaky" if int(self.headers["x-poison-attempt"]) <= int(argument):
                return self.reply(500)
            case "busy":
                return self.reply(503, header=b"Retry-After: %b\r\n" % argument.encode() if argument else b"")
            case "capacity" if len(running) > int(argument):
                return self.reply(429)
            case "capacity":
                await asyncio.sleep(0.01)
            case "stumble" if self.headers["x-poison-attempt"] == "1":
                await asyncio.sleep(float(argument))
            case "queued":
                async with one_worker:
                    await asyncio.sleep(float(argument))
            case "slow":
                await asyncio.sleep(float(argument))
            case "hang":
                await asyncio.Event().wait()
            case "freeze":
                os.kill(os.getpid(), signal.SIGSTOP)
                return None
            case "kill":
                os._exit(1)
            case "killpod":
                kill_pod()
            case "backfire":
                asyncio.get_running_loop().call_later(0.02, kill_pod)
                return self.reply(500)
            case "raw":
                self.transport.write((FOLDER / argument).read_bytes())
                return None if argument.endswith(".open") else self.transport.close()
        self.note(body, handled=True)
        return self.reply(204)


async def main():
    server = await asyncio.get_running_loop().create_server(
        Connection, "127.0.0.1", int(sys.argv[1]), backlog=2048
    )
    await server.serve_forever()


uvloop.run(main())
