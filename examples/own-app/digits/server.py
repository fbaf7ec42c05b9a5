from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

import wattflower

from .task import create_network

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    model, config = create_network(), context.run_config
    with wattflower.account(grid, model, (64,), epochs=int(config["local-epochs"])) as grid:
        FedAvg().start(grid, ArrayRecord(model.state_dict()), num_rounds=int(config["rounds"]))
