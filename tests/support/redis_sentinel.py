"""A real Redis primary and replica, monitored by three Sentinels."""

from programs import find_program
from servers import Redis, Server
from tests.support.cli import wait_until
from tests.support.redis_cluster import NO_PERSISTENCE_OPTIONS, create_client

SERVICE_NAME = "site"


class Sentinel(Server):
    def start(self, primary_port, *extra_lines, quorum=2):
        config = self.directory / "sentinel.conf"
        monitor_lines = [
            f"sentinel monitor {SERVICE_NAME} 127.0.0.1 {primary_port} {quorum}",
            f"sentinel down-after-milliseconds {SERVICE_NAME} 2000",
            f"sentinel failover-timeout {SERVICE_NAME} 4000",
        ]
        config.write_text(
            "\n".join(["bind 127.0.0.1", f"port {self.port}", *monitor_lines, *extra_lines, ""])
        )
        binary = find_program("redis-server", debian="redis-server", conda="redis-server")
        self.launch([binary, str(config), "--sentinel"], "+monitor")


class RedisSentinel:
    def __init__(self, directory):
        options = [*NO_PERSISTENCE_OPTIONS, "--repl-diskless-sync-delay", "0"]
        self.nodes = [Redis(directory / f"node{index}", options) for index in range(2)]
        self.sentinels = [Sentinel(directory / f"sentinel{index}") for index in range(3)]
        hosts = ",".join(f"127.0.0.1:{sentinel.port}" for sentinel in self.sentinels)
        self.url = f"redis+sentinel://{hosts}/{SERVICE_NAME}"

    def start(self):
        primary, replica = self.nodes
        for node in self.nodes:
            node.start()
        create_client(replica).replicaof("127.0.0.1", primary.port)
        wait_until(self.get_replication_pairs)
        for sentinel in self.sentinels:
            sentinel.start(primary.port)
        wait_until(self.is_healthy)

    def get_replication_pairs(self):
        """Return `[(primary, replica)]` if the replication link is up, otherwise `[]`."""
        return [
            (primary, replica)
            for primary, replica in (self.nodes, self.nodes[::-1])
            if create_client(replica).info("replication").get("master_link_status") == "up"
        ]

    def is_healthy(self):
        """Return True if every Sentinel has discovered the primary, the replica and its peers."""
        pairs = self.get_replication_pairs()

        def is_ready(client):
            primary, replicas = (
                client.sentinel_master(SERVICE_NAME),
                client.sentinel_slaves(SERVICE_NAME),
            )
            state = primary["port"], primary["flags"], primary["num-other-sentinels"]
            links = [(replica["flags"], replica["master-link-status"]) for replica in replicas]
            return state == (pairs[0][0].port, "master", 2) and links == [("slave", "ok")]

        return len(pairs) == 1 and all(map(is_ready, map(create_client, self.sentinels)))

    def kill(self):
        for server in (*self.sentinels, *self.nodes):
            server.kill()
