"""PostgreSQL, OpenSearch and Kafka Connect as local processes."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from servers import Server
from tests.support.programs import require_program, run_server

# Neither database can run as root.
_AS_NOBODY = ["setpriv", "--reuid=nobody", "--regid=65534", "--clear-groups"] * (os.geteuid() == 0)


@contextmanager
def run_database(server_class):
    """Run a `server_class` in a directory that, unlike pytest's, another user can access."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory).chmod(0o777)
        with run_server(server_class(Path(directory))) as server:
            yield server


class Postgres(Server):
    def start(self):
        bin_directory = Path(require_program("postgres", conda="postgresql")).resolve().parent
        if _AS_NOBODY and bin_directory.is_relative_to(Path.home()):
            bin_directory = (
                shutil.copytree(bin_directory.parent, self.directory / "copy", True) / "bin"
            )
        init_command = [
            *_AS_NOBODY,
            bin_directory / "initdb",
            "-N",
            "-E",
            "UTF8",
            "-U",
            "postgres",
            "data",
        ]
        subprocess.run(init_command, cwd=self.directory, check=True, capture_output=True)
        options = ["-D", "data", "-p", str(self.port), "-k", "", "-c", "wal_level=logical"]
        self.launch(
            [*_AS_NOBODY, bin_directory / "postgres", *options], "ready to accept connections"
        )
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"


class OpenSearch(Server):
    def start(self):
        install_directory = (
            Path(require_program("opensearch", conda="opensearch")).resolve().parents[1]
        )
        home = shutil.copytree(install_directory, self.directory / "home")
        # The JVM that conda-forge installs with OpenSearch.
        java = shutil.copytree(install_directory.parents[1] / "lib" / "jvm", self.directory / "jvm")
        for subdirectory in ("", "config", "logs"):
            (home / subdirectory).chmod(0o777)
        (home / "plugins").mkdir(exist_ok=True)
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": self.port,
            "transport.port": self.get_persistent_port("transport-port"),
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        variables = [f"OPENSEARCH_JAVA_HOME={java}", "OPENSEARCH_JAVA_OPTS=-Xms300m -Xmx300m"]
        options = [f"-E{name}={value}" for name, value in settings.items()]
        command = [*_AS_NOBODY, "env", *variables, home / "bin" / "opensearch", *options]
        self.launch(command, "] started")
        self.url = f"http://127.0.0.1:{self.port}"


class KafkaConnect(Server):
    """A standalone Kafka Connect worker. Each of `connectors` is the text of a properties file."""

    def __init__(self, directory, kafka, *connectors):
        super().__init__(directory)
        converter = "org.apache.kafka.connect.json.JsonConverter"
        worker_config = f"""
            bootstrap.servers={kafka}
            key.converter={converter}
            value.converter={converter}
            listeners=http://127.0.0.1:{self.port}
            offset.storage.file.filename=offsets
            plugin.discovery=service_load
        """
        self._files = [f"{index}.properties" for index in range(1 + len(connectors))]
        for name, text in zip(self._files, (worker_config, *connectors), strict=True):
            (directory / name).write_text(text)

    def start(self):
        pom = Path(__file__).with_name("connect.pom.xml")
        goal = ["dependency:copy-dependencies", f"-DoutputDirectory={self.directory}/jars"]
        subprocess.run(
            [require_program("mvn", debian="maven"), "-B", "-q", "-f", pom, *goal], check=True
        )
        java = [
            require_program("java", debian="default-jre-headless"),
            "-Xmx300m",
            "-XX:TieredStopAtLevel=1",
        ]
        main_class = "org.apache.kafka.connect.cli.ConnectStandalone"
        self.launch([*java, "-cp", "jars/*", main_class, *self._files], "Processing messages")
