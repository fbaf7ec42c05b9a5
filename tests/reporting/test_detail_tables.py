from wattflower.reporting.detail_tables import build_agreement_table
from wattflower.reporting.ranking import Ranking


def test_agreement_table_marks_missing_metrics(write_run):
    runs = [
        write_run("a", gossip={"spectral_gap": 0.5}),
        write_run("b", gossip={"nodes_reached": 1}),
    ]
    assert build_agreement_table(Ranking(runs)).format_rows() == [
        {"Run": "a", "Spectral gap": "0.500", "Nodes reached": "\N{EN DASH}"},
        {"Run": "b", "Spectral gap": "\N{EN DASH}", "Nodes reached": "100.0%"},
    ]
