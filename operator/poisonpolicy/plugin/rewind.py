"""`rewind`: count, ask, and follow the action until every partition has gone back."""

from poisonpolicy.plugin.actions import Action, StalledError, look
from poisonpolicy.plugin.cluster import POLICIES, Cluster, Object
from poisonpolicy.plugin.errors import PluginError
from poisonpolicy.plugin.move import ask, report, report_creation, report_end
from poisonpolicy.plugin.options import Manner, Target
from poisonpolicy.plugin.terminal import counted, err, line


def run(target: Target, spec: Object, manner: Manner) -> None:
    cluster, name = Cluster(target), spec["policy"]
    topic = cluster.get(POLICIES, name)["spec"].get("topic")
    if topic is None:
        raise PluginError(
            f"{name} is on RabbitMQ, which keeps no history to go back to. rewind is for Kafka. "
            f"For dead letters, use {cluster.command('replay', name)}"
        )
    if spec["dryRun"] or not manner.yes:
        counting = look(cluster, spec | {"dryRun": True}, manner.timeout)
        count = counting["status"]
        if spec["dryRun"] or not count["matched"]:
            report(counting, count["message"], manner.output)
            return
        question = line(
            (f"Process {counted(count['matched'], 'record')} again", "bold"),
            f", from {spec['to']} on, in group {topic.get('group', name)} of {cluster.place(name)}?",
        )
        ask(question, "nothing was rewound")

    action = Action(cluster, spec, manner.timeout)
    if not manner.wait:
        report_creation(action, manner.output)
        return
    try:
        said = None
        for status in action.follow():
            if (message := status.get("message")) and message != said:
                err.print(line(said := message))
    except (KeyboardInterrupt, StalledError):
        action.delete()
        err.print(line("Stopped. A sidecar that already has the request, or is about to, still goes back."))
        raise
    report_end(action, manner.output)
