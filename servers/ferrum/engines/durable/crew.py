"""Which queue a piece of work belongs in, given who is alive."""

from dataclasses import dataclass

from ferrum.engines.durable import Due
from ferrum.engines.durable.roster import SERVER, WORKER, Member


@dataclass(frozen=True)
class Crew:
    """Each lane has a queue that the workers share, and one for each node's daemon."""

    members: tuple[Member, ...] = ()

    def queue_for(self, due: Due) -> str:
        if not due.travels:
            return own_queue(due.lane, due.node)
        if any(member.role == WORKER for member in self.members):
            return due.lane
        if any(member.node == due.node for member in self.members):
            return own_queue(due.lane, due.node)
        servers = (member.node for member in self.members if member.role == SERVER)
        return own_queue(due.lane, next(servers, due.node))

    def has_help_for(self, node: str) -> bool:
        """Whether another process than its daemon may come to do a node's work."""
        return any(
            member.role == WORKER or (member.role == SERVER and member.node != node)
            for member in self.members
        )


def own_queue(lane: str, node: str) -> str:
    return f"{lane}@{node}"
