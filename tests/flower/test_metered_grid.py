import pytest
from fake_grids import FakeGrid, create_client_grid
from flwr.serverapp import Grid

import wattflower
from wattflower.flower.metered_grid import MeteredGrid
from wattflower.runtime.server import WorkReport


def test_every_grid_method_is_forwarded():
    assert {name for name in dir(Grid) if not name.startswith("_")} <= set(vars(MeteredGrid))
    grid = create_client_grid(None, {})
    grid.get_nodes = lambda: ["node information"]
    assert MeteredGrid(grid).get_nodes() == ["node information"]
    assert MeteredGrid(grid).pull_messages() == []


def test_missing_work_report_is_rejected():
    with pytest.raises(wattflower.RunError, match="Client 3"):
        MeteredGrid(FakeGrid(None)).verify_reports(0, [WorkReport(3, uploaded_samples=10)])
