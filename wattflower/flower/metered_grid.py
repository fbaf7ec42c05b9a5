"""A Grid that adds a metering request to each message, and strips the response from its reply."""

from collections.abc import Iterable
from typing import Any

from flwr.app import Message
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from wattflower.errors import RunError
from wattflower.flower.client_mod import METERING_KEY, MeteringRequest, MeteringResponse
from wattflower.meters.process_usage import Usage
from wattflower.runtime.server import WorkReport


class MeteredGrid(Grid):
    def __init__(self, grid: Grid) -> None:
        self._grid, self._request = grid, MeteringRequest()
        self._reports: list[WorkReport] = []
        self._usage: list[Usage] = []

    def measure(self, covered_host: str | None) -> None:
        self._request = MeteringRequest(measure_energy=True, excluded_host=covered_host)

    def take_usage(self) -> list[Usage]:
        usage, self._usage = self._usage, []
        return usage

    def clear_reports(self) -> None:
        """Discard reports between rounds, such as those of shards that a resumed run refetches."""
        self._reports = []

    def verify_reports(self, round_index: int, expected: Iterable[WorkReport]) -> None:
        """Raise RunError unless the reports equal `expected`, which was priced before the round."""
        if mismatches := set(self._reports).symmetric_difference(expected):
            raise RunError(
                f"Client {min(mismatches).client} reported work in round {round_index} that "
                "differs from the priced work. Give the SuperNodes the server's data and code."
            )

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        messages = self._prepare_messages(messages)
        return self._process_replies(self._grid.send_and_receive(messages, timeout=timeout))

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(self._prepare_messages(messages))

    def pull_messages(
        self, reply_to_message_ids: Iterable[str] | None = None, **options: Iterable[str] | None
    ) -> Iterable[Message]:
        return self._process_replies(self._grid.pull_messages(reply_to_message_ids, **options))

    def get_nodes(self) -> Iterable[NodeInfo]:
        return self._grid.get_nodes()

    def get_node_ids(self) -> Iterable[int]:
        return self._grid.get_node_ids()

    def create_message(self, *arguments: Any, **options: Any) -> Message:
        return self._grid.create_message(*arguments, **options)

    def set_run(self, run: Run) -> None:
        self._grid.set_run(run)

    @property
    def run(self) -> Run:
        return self._grid.run

    def _prepare_messages(self, messages: Iterable[Message]) -> list[Message]:
        messages = list(messages)
        for message in messages:
            message.content = self._request.build_content(**message.content)
        return messages

    def _process_replies(self, replies: Iterable[Message]) -> list[Message]:
        replies = list(replies)
        for reply in replies:
            if reply.has_error():
                continue
            if METERING_KEY not in reply.content:
                raise RunError(
                    "A reply has no metering response. Create the ClientApp with "
                    "mods=[wattflower.energy_mod], before any other mod."
                )
            response = MeteringResponse.from_content(reply.content)
            del reply.content[METERING_KEY]
            self._record_response(reply, response)
        return replies

    def _record_response(self, reply: Message, response: MeteringResponse) -> None:
        self._reports += response.reports
        self._usage.append(response.usage)
