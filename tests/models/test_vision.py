import torch
import torchvision


def test_torchvision_model_trains_on_greyscale_and_loads_strictly(run_experiment, read_weights):
    settings = {"data.name": "synthetic", "data.samples": 47, "data.shape": [1, 8, 8]}
    # 33 samples in batches of 16 leave a batch of one, which plain BatchNorm would reject.
    settings |= {"model.name": "resnet18", "data.clients": 1, "rounds": 1}
    result = run_experiment("flw", settings)
    assert result.ledger.samples.sum() == 2 * 33
    weights = read_weights(result)
    torchvision.models.resnet18(num_classes=10).load_state_dict(weights, strict=True)
    torch.testing.assert_close(weights["bn1.num_batches_tracked"], torch.tensor(4))
