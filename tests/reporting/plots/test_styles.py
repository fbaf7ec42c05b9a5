from wattflower.reporting.plots.styles import assign_styles, get_colour, select_highlighted
from wattflower.reporting.ranking import Ranking


def test_strategy_keeps_its_colour_and_variant_styles_are_unique(write_run):
    variants = [write_run(f"v{i}", cost=i + 1, strategy="flw") for i in range(50)]
    ranking = Ranking([*variants, write_run("dpsgd"), write_run("Custom")])
    styles = assign_styles(ranking)
    assert len(set(styles.values())) == 52
    colours = {style.colour for variant, style in styles.items() if variant.strategy == "flw"}
    assert colours == {get_colour("flw")}
    names = [variant.name for variant in select_highlighted(ranking)]
    assert names[-3:] == ["v5", "dpsgd", "Custom"]
    for variant in ranking.variants[0], ranking.variants[-2]:
        assert [styles[variant]] == list(assign_styles(Ranking(variant.runs)).values())
