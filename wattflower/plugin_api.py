"""The public names that strategies and other components use. Import them from `wattflower` itself.

Unlike `api`, this module imports no code for running experiments or for reporting.
"""

from wattflower.config.experiment import Experiment
from wattflower.config.search import Search
from wattflower.config.train import Train
from wattflower.data.dataset import Dataset
from wattflower.data.text import Text
from wattflower.errors import InputError, RunError
from wattflower.flower.adapter import FlowerAdapter
from wattflower.flower.server_strategy import ServerStrategy
from wattflower.simulation.edges import Edges
from wattflower.simulation.ledger import Nodes
from wattflower.strategy_api.async_gossip import AsyncGossipStrategy, GossipNode
from wattflower.strategy_api.async_server import AsyncServerRound, AsyncServerStrategy, Updates
from wattflower.strategy_api.context import (
    CloudTraining,
    EdgeRound,
    ExtraVectors,
    GossipRound,
    Replies,
    Round,
    Scoring,
    ServerRound,
    Trainings,
    Upload,
    Watch,
)
from wattflower.strategy_api.gossip import GossipStrategy
from wattflower.strategy_api.mixing import metropolis_hastings, renormalized
from wattflower.strategy_api.model_vector import ModelVector
from wattflower.strategy_api.topology import ChangingGraph, Links, connected_draw
from wattflower.strategy_api.walk import Walk, WalkStrategy
from wattflower.training.codec import Codec
from wattflower.training.task import Batch

__all__ = [
    "AsyncGossipStrategy",
    "AsyncServerRound",
    "AsyncServerStrategy",
    "Batch",
    "ChangingGraph",
    "CloudTraining",
    "Codec",
    "Dataset",
    "EdgeRound",
    "Edges",
    "Experiment",
    "ExtraVectors",
    "FlowerAdapter",
    "GossipNode",
    "GossipRound",
    "GossipStrategy",
    "InputError",
    "Links",
    "ModelVector",
    "Nodes",
    "Replies",
    "Round",
    "RunError",
    "Scoring",
    "Search",
    "ServerRound",
    "ServerStrategy",
    "Text",
    "Train",
    "Trainings",
    "Updates",
    "Upload",
    "Walk",
    "WalkStrategy",
    "Watch",
    "connected_draw",
    "metropolis_hastings",
    "renormalized",
]
