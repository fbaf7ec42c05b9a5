from wattflower.reporting.terminal import _split_table


def test_narrow_terminal_splits_table_by_column():
    rows = [{"Run": "skiptrain", "Total": "2.79 kJ", "Client": "364 J", "Traffic": "737 MB"}]
    headings = [[column.header for column in table.columns] for table in _split_table(rows, 30)]
    assert headings == [["Run", "Total", "Client"], ["Run", "Traffic"]]
