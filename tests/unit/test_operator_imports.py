import subprocess
import sys


def test_the_operator_loads_no_kafka_client_until_a_broker_needs_it():
    script = "import sys, poisonpolicy.manager.command; sys.exit('confluent_kafka' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
