"""Optimizers that tests name in `train.optimizer`."""

import torch


class CountingSgd(torch.optim.Optimizer):
    """SGD with momentum, which keeps a tensor per parameter and an integer per group."""

    keep_optimizer_state, update_pass_count, state_copy_count = True, 3, 1

    def __init__(self, parameters, lr=0.05, momentum=0.5):
        super().__init__(parameters, {"lr": lr, "momentum": momentum})

    def step(self):
        for group in self.param_groups:
            group["step_count"] = group.get("step_count", 0) + 1
            for parameter in group["params"]:
                velocity = self.state[parameter].setdefault("velocity", torch.zeros_like(parameter))
                velocity.mul_(group["momentum"]).add_(parameter.grad)
                parameter.sub_(velocity, alpha=group["lr"])


def create_nothing(parameters, lr):
    return None


def require_option(parameters, lr, rho):
    return torch.optim.Adadelta(parameters, lr, rho)
