"""Java and jars. The machine's own Java and Maven serve if they can, and otherwise conda-forge's."""

import os
import re
import shutil
import ssl
import subprocess
import sys
from functools import cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12

from poisonpolicy.sandbox.errors import SandboxError
from poisonpolicy.sandbox.process import Process
from poisonpolicy.sandbox.tools import cache_directory, ensure_cached, ensure_installed

_OLDEST_JAVA = 17
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"
_PROJECT = """<project>
<modelVersion>4.0.0</modelVersion>
<groupId>poisonpolicy</groupId><artifactId>sandbox</artifactId><version>1</version><packaging>pom</packaging>
<dependencies>{}</dependencies>
</project>
"""


@cache
def ensure_java() -> Path:
    """The program itself: a version manager's shim would not work in Kafka's bare environment."""
    if found := shutil.which("java"):
        said = subprocess.run([found, "-XshowSettings:properties", "-version"], capture_output=True).stderr
        properties = dict(re.findall(r"(?m)^ +(\S+) = (.*)$", os.fsdecode(said)))
        if float(properties.get("java.specification.version", 0)) >= _OLDEST_JAVA:
            return Path(properties["java.home"], "bin/java")
    return _from_conda_forge("java")


def ensure_jars(name: str, *artifacts: str) -> Path:
    """A directory with these jars, each given as `group:artifact:version`, and all that they need."""
    return ensure_cached(name, " ".join(artifacts), lambda prefix: _download(prefix, artifacts)) / "jars"


def _from_conda_forge(program: str) -> Path:
    return ensure_installed("java", "openjdk=21", "maven=3") / program


def _trust_as_the_machine_does(directory: Path) -> str:
    """A Java option. conda-forge's Java knows only public authorities, and so not a company's proxy."""
    trusted = ssl.create_default_context()
    authorities = [
        pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(der), b"%d" % number)
        for number, (der, fields) in enumerate(
            zip(trusted.get_ca_certs(True), trusted.get_ca_certs(), strict=True)
        )
        # A few old ones have serial number 0, which cryptography is ceasing to read.
        if int(str(fields["serialNumber"]), 16) > 0
    ]
    if not authorities:
        return ""
    store = directory / "authorities.p12"
    store.write_bytes(pkcs12.serialize_java_truststore(authorities, NoEncryption()))
    return f"-Djavax.net.ssl.trustStore={store}"


def _download(prefix: Path, artifacts: tuple[str, ...]) -> None:
    prefix.mkdir()
    dependencies = "".join(_DEPENDENCY.format(*artifact.split(":")) for artifact in artifacts)
    (prefix / "pom.xml").write_text(_PROJECT.format(dependencies))
    maven = shutil.which("mvn") or _from_conda_forge("mvn")
    # Maven's script takes the first Java on the path, unless JAVA_HOME names one.
    environment = os.environ | {"PATH": os.pathsep.join([str(ensure_java().parent), *os.get_exec_path()])}
    if ensure_java().is_relative_to(cache_directory()):
        environment["MAVEN_OPTS"] = f"{_trust_as_the_machine_does(prefix)} {os.environ.get('MAVEN_OPTS', '')}"
    print(f"Downloading {artifacts[0]} with Maven into {prefix}, once", file=sys.stderr)
    # Not ~/.m2: Java takes the home from the password file, whatever HOME says, and it may not exist.
    repository = f"-Dmaven.repo.local={prefix.with_name('maven')}"
    command = [maven, "--batch-mode", repository, _COPY, "-DincludeScope=runtime", "-DoutputDirectory=jars"]
    log = prefix / "maven.log"
    with Process("Maven", command, log=log, env=environment, cwd=prefix) as download:
        if download.wait() != 0:
            raise SandboxError(f"Maven could not download {artifacts[0]}. Check the network, and see {log}.")
