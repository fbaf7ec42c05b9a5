import json

import numpy as np

import wattflower
from wattflower.data.checksums import compute_evaluation_checksum, compute_source_checksum
from wattflower.data.samples import Samples
from wattflower.reporting.conclusion import format_conclusion
from wattflower.reporting.ranking import Ranking

NEW_FIELDS = ("constant_accuracy", "source_checksum", "evaluation_checksum")


def get_group_names(runs):
    return [sorted(variant.name for variant in group) for group in Ranking(runs).groups]


def remove_new_fields(run):
    path = run.folder / "summary.json"
    fields = json.loads(path.read_text())
    path.write_text(json.dumps({key: fields[key] for key in fields.keys() - NEW_FIELDS}))
    return wattflower.Result(run.folder, run.name)


def test_variants_with_different_splits_are_ranked_separately(run_comparison):
    over = {"data.test-fraction": [0.2, 0.3], "data.scale": ["standard", "symmetric"]}
    comparison = run_comparison({}, over)
    assert comparison.verdict.startswith("No overall ranking")
    assert "differ in data.test-fraction." in comparison.verdict
    assert list(comparison.ranking["Scored on"]) == ["data 1"] * 2 + ["data 2"] * 2
    assert len(comparison.plot_pareto().legends[0].texts) >= 4
    old_runs = [remove_new_fields(run) for run in comparison.results]
    assert get_group_names(old_runs) == get_group_names(comparison.results)


def test_client_counts_are_ranked_together_only_on_one_test_set(run_comparison, write_data):
    settings = write_data(writers=np.arange(400) % 10)
    comparison = run_comparison(settings, {"data.clients": [7, 8]})
    first, second = (
        wattflower.data.federation.federate(wattflower.load(run.folder).data, 0, 16).test
        for run in comparison.results
    )
    is_same_test_set = np.array_equal(np.sort(first.x, axis=None), np.sort(second.x, axis=None))
    assert comparison.verdict.startswith("No overall ranking") != is_same_test_set


def test_partition_and_seeds_do_not_separate_variants(run_comparison):
    comparison = run_comparison({}, {"data.clients": [4, 6]}, seeds=2)
    runs = comparison.results
    assert len({run.summary.evaluation_checksum for run in runs}) == 2
    assert len(get_group_names(runs)) == 1
    assert len(get_group_names([remove_new_fields(runs[0]), *runs[1:]])) == 1


def test_estimates_are_ranked_together(run_comparison):
    comparison = run_comparison({}, {"data.test-fraction": [0.2, 0.3]}, estimate=True)
    assert "would spend the fewest" in comparison.verdict


def test_runs_with_no_seed_in_common_are_not_ranked(run_experiment):
    text = format_conclusion(Ranking([run_experiment("flw"), run_experiment("cl", {"seed": 1})]))
    assert "No overall ranking" in text
    assert "differ in seed." in text


def test_seeds_are_not_pooled_across_a_replaced_file(run_experiment, write_data, tmp_path):
    directories = [
        run_experiment("cl", write_data(data_seed) | {"seed": seed}).folder
        for seed, data_seed in enumerate([0, 1, 0])
    ]
    comparison = wattflower.report(*directories, out=tmp_path / "report")
    first, second, third = (result.name for result in comparison.results)
    assert first == third != second
    assert "the contents of the data" in comparison.verdict


def test_comparison_does_not_pool_seeds_across_a_replaced_file(run_comparison, write_data):
    comparison = run_comparison(write_data(), {"strategy.name": ["cl"]}, seeds=2)
    run = comparison.results[1]
    run.summary.model_copy(update={"source_checksum": "0"}).write(run.folder)
    assert len(wattflower.report(comparison.folder).ranking) == 2


def test_checksums_cover_inputs_and_labels():
    samples = Samples(np.arange(6, dtype=np.float32).reshape(3, 2), np.array([0, 1, 1]))
    variants = [samples, Samples(samples.x + 1, samples.y), Samples(samples.x, 1 - samples.y)]
    checksums = [compute_evaluation_checksum(variant, samples) for variant in variants]
    assert len(set(checksums)) == 3
    assert compute_evaluation_checksum(samples[::-1], samples) == checksums[0]
    sources = [wattflower.Dataset(variant.x, variant.y) for variant in variants]
    sources += [wattflower.Text({"role": text}) for text in ("abc", "abd")]
    assert len(set(map(compute_source_checksum, sources))) == 5
