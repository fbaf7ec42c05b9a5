import pandas as pd

from wattflower.reporting.report_table import format_csv


def test_carriage_return_does_not_start_csv_row():
    assert format_csv(pd.DataFrame({"Run": ["a\r=1+1"]})) == "Run\na =1+1\n"
