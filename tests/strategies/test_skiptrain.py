def test_one_peer_exponential_reaches_consensus_in_three_rounds(run_experiment):
    def run_rounds(round_count):
        settings = {
            "topology.name": "one-peer-exponential",
            "data.clients": 8,
            "rounds": round_count,
        }
        return run_experiment(
            "skiptrain", settings | {"strategy.train-rounds": 1, "strategy.sync-rounds": 9}
        )

    assert run_rounds(2).summary.gossip["consensus_distance"] > 1e-2
    assert run_rounds(3).summary.gossip["consensus_distance"] < 1e-5
    assert (run_rounds(3).ledger.activity == "send").sum() == 3 * 8
