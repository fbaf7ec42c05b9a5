import pytest

from wattflower.reporting.ranking_tables import build_target_table


def test_target_costs_have_t_intervals_and_need_every_seed(rank_costs):
    """The standard deviation is 10, and t(2) is 4.303: 43.03 / √3 = 24.84."""
    table = build_target_table(
        rank_costs(sometimes=[1, 1, None], always=[10, 20, 30], never=[None] * 3)
    )
    always, sometimes, never = (list(row.values())[1:5] for row in table.format_rows())
    assert always == ["20.0 ± 24.8 J", "reached in 3 of 3 seeds", "7.00 ± 0.00 B", "10.0 ± 12.4 s"]
    assert sometimes[:2] == ["\N{EN DASH}", "reached in 2 of 3 seeds"]
    assert never[:2] == ["\N{EN DASH}", "not reached"]
    assert table.build_frame()["Client energy (J) margin"][0] == pytest.approx(24.841, abs=1e-3)
