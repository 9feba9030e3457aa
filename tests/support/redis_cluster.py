"""A real Redis Cluster: three primaries, each with a replica."""

import redis

from servers import Redis
from tests.support.cli import wait_until

NO_PERSISTENCE_OPTIONS = ["--appendonly", "no", "--save", ""]
_HASH_SLOT_COUNT = 16384


def create_client(server):
    return redis.Redis(port=server.port, host="127.0.0.1", protocol=2, decode_responses=True)


class RedisCluster:
    def __init__(self, directory):
        self.nodes = [Redis(directory / f"node{index}") for index in range(6)]
        for node in self.nodes:
            node.options = [
                *NO_PERSISTENCE_OPTIONS,
                *(
                    "--cluster-enabled",
                    "yes",
                    "--cluster-port",
                    str(node.get_persistent_port("bus")),
                ),
                *("--cluster-node-timeout", "2000", "--repl-diskless-sync-delay", "0"),
            ]
        self.url = self.nodes[0].url

    def start(self):
        for node in self.nodes:
            node.start()
        clients = list(map(create_client, self.nodes))
        for index, client in enumerate(clients[:3]):
            slots = index * _HASH_SLOT_COUNT // 3, (index + 1) * _HASH_SLOT_COUNT // 3 - 1
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        for node in self.nodes[1:]:
            address = "127.0.0.1", node.port, node.get_persistent_port("bus")
            clients[0].execute_command("CLUSTER", "MEET", *address)
        wait_until(lambda: all(self._check_node_tables(" connected", 6)))
        for primary, replica in zip(clients[:3], clients[3:], strict=True):
            primary_id = primary.execute_command("CLUSTER", "MYID")
            replica.execute_command("CLUSTER", "REPLICATE", primary_id)
        wait_until(self.is_healthy)

    def _check_node_tables(self, flag, expected_count):
        """Yield per node whether CLUSTER NODES is stable and has `flag` `expected_count` times."""
        for node in self.nodes:
            table = create_client(node).execute_command("CLUSTER", "NODES")
            yield (
                table.count(flag) == expected_count
                and "handshake" not in table
                and "fail" not in table
            )

    def get_replication_pairs(self):
        """Return `(primary, replica)` for each replica whose replication link is up."""
        by_port = {node.port: node for node in self.nodes}
        states = ((node, create_client(node).info("replication")) for node in self.nodes)
        return [
            (by_port[state["master_port"]], node)
            for node, state in states
            if state.get("master_link_status") == "up"
        ]

    def is_healthy(self):
        cluster_infos = (
            create_client(node).execute_command("CLUSTER", "INFO") for node in self.nodes
        )
        return (
            len(self.get_replication_pairs()) == 3
            and all(self._check_node_tables("slave", 3))
            and all("cluster_state:ok" in info for info in cluster_infos)
        )

    def kill(self):
        for node in self.nodes:
            node.kill()
