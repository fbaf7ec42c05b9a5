from flwr.app import ConfigRecord, MetricRecord, RecordDict

from wattflower.flower.records import count_message_bytes


def test_message_size_includes_all_records():
    config = ConfigRecord({"a": bytes(900), "b": "é", "c": "", "d": [], "e": [True, False]})
    content = RecordDict({"config": config, "metrics": MetricRecord({"f": [0.5, 1.5]})})
    assert count_message_bytes(content) == 6 + 900 + 2 + 2 + 16
