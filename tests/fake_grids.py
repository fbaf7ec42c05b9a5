"""Fake Grids whose SuperNodes reply in this process."""

from itertools import count

from flwr.app import Context, RecordDict


class FakeGrid:
    """Returns replies in reverse order. If `handler` returns None, the message gets no reply."""

    def __init__(self, handler, node_ids=(70, 30)):
        self.handler, self.node_ids = handler, node_ids
        self.pending_messages, self.message_ids = {}, count()

    def get_node_ids(self):
        return self.node_ids

    def push_messages(self, messages):
        message_ids = []
        for message in messages:
            message_ids.append(str(next(self.message_ids)))
            # Flower's Grids assign the id in the same way.
            vars(message.metadata)["_message_id"] = message_ids[-1]
            self.pending_messages[message_ids[-1]] = message
        return message_ids

    def pull_messages(self, reply_to_message_ids=None):
        keys = self.pending_messages if reply_to_message_ids is None else reply_to_message_ids
        messages = [self.pending_messages.pop(key, None) for key in list(keys)]
        return list(filter(None, map(self.handler, filter(None, messages))))[::-1]

    def send_and_receive(self, messages, timeout=None):
        return self.pull_messages(self.push_messages(messages))


def create_client_grid(client_app, node_configs):
    """Create a Grid of SuperNodes that run `client_app`. `node_configs` is keyed by node id."""
    contexts = {n: Context(1, n, config, RecordDict(), {}) for n, config in node_configs.items()}
    return FakeGrid(
        lambda message: client_app(message, contexts[message.metadata.dst_node_id]), tuple(contexts)
    )
