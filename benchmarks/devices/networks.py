"""The networks that the published measurements timed, rebuilt from their descriptions."""

from functools import partial
from itertools import pairwise

import timm
import torchvision
from torch import nn
from torchvision.models.googlenet import Inception


def build_pi_network(library, name, is_head_only):
    if library == "fastervit":
        import fastervit

        network = fastervit.create_model(name)
    else:
        network = timm.create_model(name)
    if is_head_only:
        network.requires_grad_(False)
        head = [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1]
        head.requires_grad_(True)
    return network


def build_dense_layers(*widths):
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return [nn.Flatten(), *layers[:-1]]


def build_mnn_head(*widths):
    flatten, hidden, relu, output = build_dense_layers(*widths)
    return flatten, hidden, relu, nn.Dropout(), output, nn.Softmax(1)


def build_lenet():
    first, second = nn.Conv2d(1, 20, 5), nn.Conv2d(20, 50, 5).requires_grad_(False)
    pooled = first, nn.MaxPool2d(2), second, nn.MaxPool2d(2)
    return nn.Sequential(*pooled, *build_mnn_head(800, 400, 10))


def build_alexnet():
    return nn.Sequential(
        *(nn.Conv2d(3, 96, 11, 4), nn.ReLU(), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(96, 256, 5, padding=2), nn.ReLU(), nn.MaxPool2d(3, 2)),
        *(nn.Conv2d(256, 384, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(384, 384, 3, padding=1), nn.ReLU()),
        *(nn.Conv2d(384, 256, 3, padding=1), nn.MaxPool2d(3, 2)),
        *build_mnn_head(6400, 4096, 10),
    )


def remove_layers(network, *types):
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, types):
                setattr(parent, name, nn.Identity())
    return network


def build_squeezenet():
    network = torchvision.models.squeezenet1_0(num_classes=10)
    network.features[0].padding = 3, 3
    return remove_layers(network, nn.ReLU, nn.Dropout)


def build_googlenet():
    """The timed network has stride 2 in its 3x3 stem convolution, and so a third of the FLOPs."""
    blocks = [nn.Conv2d, partial(Inception, conv_block=nn.Conv2d), None]
    options = {"aux_logits": False, "init_weights": False, "blocks": blocks}
    network = torchvision.models.GoogLeNet(num_classes=10, **options)
    network.conv2, network.conv3.stride = nn.Identity(), (2, 2)
    for block in network.modules():
        if isinstance(block, Inception):  # torchvision has 3x3 where the paper has 5x5.
            channels = block.branch3[1].in_channels, block.branch3[1].out_channels
            block.branch3[1] = nn.Conv2d(*channels, 5, padding=2)
    return remove_layers(network, nn.Dropout)


def build_femnist_cnn():
    pairs = pairwise((1, 32, 64))
    blocks = [(nn.Conv2d(*pair, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)) for pair in pairs]
    return nn.Sequential(*sum(blocks, ()), *build_dense_layers(3136, 2048, 62))


def build_celeba_cnn():
    blocks = [
        (nn.Conv2d(*pair, 3, padding=1), nn.BatchNorm2d(32), nn.MaxPool2d(2), nn.ReLU())
        for pair in pairwise((3, 32, 32, 32))
    ]
    return nn.Sequential(*sum(blocks, ()), *build_dense_layers(3200, 2))


class WordLstm(nn.Module):
    def __init__(self, vocabulary_size, embedding_size, predicts_every_position):
        super().__init__()
        self.embedding = nn.Embedding(vocabulary_size, embedding_size)
        self.lstm = nn.LSTM(embedding_size, 256, 2, batch_first=True)
        self.head = nn.Linear(256, vocabulary_size)
        self.positions = slice(None) if predicts_every_position else -1

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0][:, self.positions])


def build_cifar_shufflenet():
    """ShuffleNet V2 for 32x32 images: its first convolution has stride 1 and no pooling follows."""
    network = torchvision.models.shufflenet_v2_x1_0(num_classes=100)
    network.conv1[0].stride, network.maxpool = (1, 1), nn.Identity()
    return network


BUILDERS = {
    "Lenet": build_lenet,
    "Alexnet": build_alexnet,
    "Squeezenet": build_squeezenet,
    "GoogLenet": build_googlenet,
    "Mobilenet": lambda: torchvision.models.mobilenet_v2(num_classes=1001),
    "femnist_cnn": build_femnist_cnn,
    "celeba_cnn": build_celeba_cnn,
    "reddit_lstm": lambda: WordLstm(10_000, 256, True),
    "shakespeare_lstm": lambda: WordLstm(80, 8, False),
    "shufflenetv2": build_cifar_shufflenet,
    "resnet50": torchvision.models.resnet50,
}
