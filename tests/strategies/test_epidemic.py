def test_peers_are_resampled_in_each_round(run_experiment):
    result = run_experiment(
        "epidemic", {"strategy.peers": 2, "data.clients": 9, "rounds": 5}, estimate=True
    )
    counts = result.ledger.groupby(["activity", "round", "node"]).size()
    assert counts["send"].tolist() == [2] * 45
    assert (
        len({tuple(receive_counts) for _, receive_counts in counts["receive"].groupby("round")})
        == 5
    )
