"""`kubectl poison` against a cluster."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
from base64 import b64decode
from contextlib import suppress
from datetime import UTC, datetime

import yaml

from poisonpolicy.sandbox.operator import local_environment
from tests.support.triage import PROGRAMS, dead, empty, fill, mixed, numbers_in
from tests.support.waiting import eventually

DUE = "orders.poison.due"
ESCAPES = "\x1b]0;title\x07\x9b2J\r\u202e[red]"


def on_a_terminal(poison, *arguments):
    ours, theirs = pty.openpty()
    with (
        poison.start(*arguments, stdout=theirs, stderr=theirs) as process,
        os.fdopen(ours, "rb", 0) as terminal,
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0, shown
    return shown.decode()


def test_why_groups_by_cause_and_its_filter_replays_just_that_group(rig, poison, actions):
    late = dead(30, at="2026-05-05T00:00:00.000Z")
    fill(rig, [*mixed(range(30)), dead(31, error="HTTP 502: no rate for order 31"), late, dead(32)])
    groups = poison.json("why", "orders")["groups"]
    assert [(it["count"], it["reason"], it["pattern"]) for it in groups] == [
        (22, "retries-exhausted", "HTTP 500: no rate for order <*>"),
        (10, "rejected", "HTTP 500: no rate for order <*>"),
        (1, "retries-exhausted", "HTTP 502: no rate for order <*>"),
    ]
    assert (groups[0]["first"], groups[0]["last"]) == ("2026-05-04T03:02:01.000Z", "2026-05-05T00:00:00.000Z")
    assert (groups[0]["example"]["id"], groups[0]["example"]["body"]) == ("order-1", "ok 1")

    report = poison("why", "orders", "--until", "2026-05-05T00:00Z").stdout
    suggested = shlex.split(re.search("kubectl poison (replay .*)", report)[1])
    assert actions.names() == []
    asked = poison.using(namespace=None)(*suggested, stdin="y\n")
    assert (
        "Replay 21 of 33 dead letters" in asked.stderr and asked.stdout == "Replayed 21 of 33 dead letters.\n"
    )
    assert numbers_in(rig, DUE) == [*(it for it in range(30) if it % 3), 32]
    assert len(actions.names()) == 1


def test_a_peek_is_lossless_as_data_and_harmless_on_a_terminal(rig, poison):
    bodies = [b'{"amount":1.10,"a":1,"a":2}', ESCAPES.encode(), bytes(range(256)), b""]
    letters = [dead(n, error=ESCAPES, body=it, type=ESCAPES.encode()) for n, it in enumerate(bodies)]
    fill(rig, [*letters, dead(ESCAPES, body="é".encode() * 2**20)])

    *whole, cut = messages = poison.json("peek", "orders")["messages"]
    decode = {"utf-8": str.encode, "base64": b64decode}
    assert [decode[it["bodyEncoding"]](it["body"]) for it in whole] == bodies
    assert [it["cut"] for it in messages] == [False] * 4 + [True] and cut["size"] == 2**21
    assert yaml.safe_load(poison("peek", "orders", "-o", "yaml").stdout)["messages"] == messages

    piped = poison("peek", "orders").stdout
    for expected in (
        '"amount": 1.10,',
        '"a": 1,',
        r"\x1b]0;title\x07",
        "[red]",
        "00 01 02",
        "éé",
        "cut: only",
    ):
        assert expected in piped
    assert piped.replace("\n", "").isprintable()
    for verb in ("peek", "why"):
        shown = on_a_terminal(poison, verb, "orders")
        assert "\x1b[1m" in shown
        assert re.sub(r"\x1b\[([0-9;]*m|\?25[lh]|1A|2K)|\r\n|\r(?=\x1b)", "", shown).isprintable()


def test_nothing_is_dropped_without_a_filter_or_all_and_a_yes(rig, poison):
    fill(rig, mixed(range(9)))
    assert "--all" in poison("drop", "orders", "--yes", code=2).stderr
    assert "error" in poison("drop", "orders", "--yes", "--error", "", code=1).stderr
    assert "--yes" in poison("drop", "orders", "--all", code=1).stderr
    assert "Drop 3 of 9" in poison("drop", "orders", "--reason=rejected", stdin="n\n", code=1).stderr
    assert poison("drop", "orders", "--all", "--dry-run").stdout == "Would drop 9 of 9 dead letters.\n"
    assert "Nothing to drop" in poison("drop", "orders", "--header", "tenant=acme").stdout

    with poison.start("drop", "orders", "--all") as asking:
        assert asking.stderr.read(len("Drop 9 of 9")) == "Drop 9 of 9"
        fill(rig, [dead(9)])
        assert asking.communicate("y\n")[0] == "Dropped 9 of 10 dead letters.\n"
    assert (numbers_in(rig, "orders.dlq"), rig.depth(DUE)) == ([9], 0)


def test_a_yes_drops_nothing_once_another_action_has_taken_what_was_counted(rig, poison, actions):
    fill(rig, mixed(range(3)))
    with poison.start("drop", "orders", "--all") as asking:
        assert asking.stderr.read(len("Drop 3 of 3")) == "Drop 3 of 3"
        actions.apply("colleague")
        actions.wait("colleague")
        fill(rig, mixed(range(3, 6)))
        assert "DeadLetterAction colleague" in asking.communicate("y\n")[1] and asking.returncode == 1
    assert poison("drop", "orders", "--all", "--limit=1", stdin="y\n").stdout.startswith("Dropped 1 of 3")
    assert numbers_in(rig, "orders.dlq") == [4, 5]


def test_a_yes_leaves_what_died_after_the_count_unless_its_age_is_unknown(rig, poison):
    fill(rig, mixed(range(3)))
    with poison.start("drop", "orders", "--all") as asking:
        assert asking.stderr.read(len("Drop 3 of 3")) == "Drop 3 of 3"
        empty(rig, "orders.dlq")
        fill(rig, [dead(3, at=datetime.now(UTC).isoformat()), dead(4, at="")])
        assert asking.communicate("y\n")[0] == "Dropped 1 of 2 dead letters.\n"
    assert numbers_in(rig, "orders.dlq") == [3]


def test_a_replay_shows_progress_and_ctrl_c_stops_it(rig, poison, actions):
    fill(rig, mixed(range(2000)))
    assert re.search(
        "━.*%.*replayed", on_a_terminal(poison, "replay", "orders", "-y", "--limit=40", "--rate=20")
    )
    (finished,) = actions.names()
    with poison.start("replay", "orders", "--yes", "--rate=5") as replaying:
        eventually(lambda: rig.depth(DUE) > 41)
        # Behind the replay, a peek can only wait. It leaves nothing behind, however it ends.
        assert "behind DeadLetterAction" in poison("peek", "orders", "--timeout=3s", code=1).stderr
        with poison.start("why", "orders") as waiting:
            eventually(lambda: any("message" in actions.status(it) for it in actions.names() if "why" in it))
            waiting.terminate()
        assert "Replay orders-replay-" in poison("status", "orders").stdout
        replaying.send_signal(signal.SIGINT)
        assert "Stopped" in replaying.communicate()[1] and replaying.returncode == 130
    assert actions.names() == [finished]
    left = numbers_in(rig, "orders.dlq")
    assert left and numbers_in(rig, DUE) + left == [*range(2000)]


def test_status_shows_counts_and_what_is_wrong(rig, team, poison):
    team.apply("stray", "BrokerNotFound", broker={"name": "missing"})
    with poison.start("status", "--watch") as watching:
        assert watching.stdout.readline().split()[:3] == ["NAME", "READY", "DEAD"]
        fill(rig, mixed(range(5)))
        assert any(re.match(r"orders +True +5 ", line) for line in watching.stdout)
        watching.terminate()
    assert re.search(rf"{team.namespace} +stray +False +\? .* BrokerNotFound", poison("status", "-A").stdout)
    picture = poison("status", "orders").stdout
    for expected in (r"shop .*key orders\.\*", r"orders\.dlq +5 dead", "NoConsumers", "poison why orders -n"):
        assert re.search(expected, picture), picture
    assert "missing does not exist" in poison("status", "stray").stdout
    assert [it["status"].get("deadLetters") for it in poison.json("status")["items"]] == [5, None]
    assert '"order" not found' in poison("peek", "order", code=1).stderr


def test_the_cluster_and_namespace_are_chosen_as_kubectl_does(rig, kubectl, poison, tmp_path):
    config = json.loads(kubectl.kubeconfig.read_text())
    (context,) = config["contexts"]
    first, second = tmp_path / "first", tmp_path / "second"
    team = {"name": "team", "context": context["context"] | {"namespace": kubectl.namespace}}
    first.write_text(json.dumps(config | {"contexts": [team], "current-context": "team"}))
    second.write_text(json.dumps(config))
    merged = poison.using(kubeconfig=f"{tmp_path / 'absent'}:{first}:{second}", namespace=None)
    assert merged.json("status", "orders")["metadata"]["namespace"] == kubectl.namespace
    assert "namespace default" in merged("--context", "sandbox", "status", "--kubeconfig", second).stderr
    assert "no context prod" in merged("status", "--context=prod", code=1).stderr

    def completions(*words):
        environment = local_environment() | {"KUBECONFIG": str(second), "PATH": str(PROGRAMS)}
        command = [kubectl.program, "__complete", "poison", *words]
        lines = subprocess.run(command, env=environment, capture_output=True, text=True).stdout.splitlines()
        return [line.split("\t")[0] for line in lines[:-1]]

    assert completions("p") == ["peek", "plan"]
    assert completions("replay", "--ra") == ["--rate"]
    assert completions("why", "-n", kubectl.namespace, "") == ["orders"]


def test_a_token_file_may_end_in_a_line_break_and_a_bad_one_is_never_shown(kubectl, poison, tmp_path):
    config = json.loads(kubectl.kubeconfig.read_text())
    (user,) = config["users"]
    token, user["user"] = user["user"]["token"], {"tokenFile": "token"}
    (tmp_path / "config").write_text(json.dumps(config))
    poison = poison.using(kubeconfig=tmp_path / "config")
    (tmp_path / "token").write_text(f"{token}\n")
    assert poison.json("status")["items"] == []

    (tmp_path / "token").write_text(f"{token}\n{token}")
    refusal = poison("status", code=1).stderr
    assert "cannot be sent" in refusal and token not in refusal
    (tmp_path / "config").write_text(json.dumps(config | {"contexts": ["sandbox"]}))
    assert "malformed" in poison("status", code=1).stderr
