"""Pidugu and Strauss 2025, algorithm 4."""

from typing import Annotated

from pydantic import PositiveInt
from scipy.sparse import csr_array, eye_array

from wattflower import Edges, GossipRound, Scoring, Search, metropolis_hastings, renormalized

from .skiptrain import SkipTrain


class PriorityLearning(SkipTrain):
    """As skiptrain, but a node averages only its best-scoring neighbours."""

    full_name = "SkipTrain with Priority Learning"

    top: Annotated[PositiveInt, Search(1, 4)] = 2
    """The number of neighbours that a node averages."""
    include_self: Annotated[bool, Search(choices=[False, True])] = False
    """Whether the average includes the node's local model. In the paper, it does not."""
    score_samples: PositiveInt = 64
    """The maximum number of reserved validation samples on which a node scores its model."""
    charge_scoring: bool = True
    """Whether scoring costs energy. The paper treats it as free."""
    scores_first: Annotated[bool, Search(choices=[False, True])] = False
    """Whether to send scores first, and then only the selected models. The paper sends all."""

    def score(self, r: GossipRound) -> Scoring:
        return Scoring(r.online, self.score_samples, self.charge_scoring, ahead=self.scores_first)

    def send(self, r: GossipRound) -> Edges:
        return self._select_top_edges(r, r.edges) if self.scores_first else r.edges

    def mix(self, r: GossipRound, arrived: Edges) -> csr_array:
        active = r.edges if self.scores_first else arrived.mutual()
        selected = arrived if self.scores_first else self._select_top_edges(r, active)
        mask = selected.matrix(r.nodes) + self.include_self * eye_array(r.nodes)
        return renormalized(metropolis_hastings(active, r.nodes) * mask)

    def assumptions(self) -> list[str]:
        cost = "charged" if self.charge_scoring else "treated as free"
        return [
            f"Priority Learning: all nodes share up to {self.score_samples} validation samples, "
            f"on which each scores its local model. Scoring is {cost}."
        ]

    def _select_top_edges(self, r: GossipRound, edges: Edges) -> Edges:
        tie_breakers = r.lots("ties", edges.senders, edges.receivers)
        return edges.best(self.top, by=r.scores[edges.senders], ties=tie_breakers)
