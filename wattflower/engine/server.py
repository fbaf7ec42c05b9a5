"""Synchronous rounds with a server."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from wattflower.engine.base import Finalization
from wattflower.engine.cohort_pricing import CohortPricer
from wattflower.engine.evaluation import ServerEvaluator
from wattflower.engine.simulated import EngineInputs
from wattflower.engine.synchronous import SynchronousEngine
from wattflower.engine.uploads import compress_upload, compute_traffic_metrics
from wattflower.errors import RunError, add_error_context
from wattflower.models.weights import Weights
from wattflower.runtime.server import ServerExecutor, WorkVerifier
from wattflower.simulation.availability import OnlineSnapshot
from wattflower.simulation.ledger import CLOUD_NODE, Activity, Rows, Totals, concatenate_rows
from wattflower.simulation.timeline import RoundTimeline
from wattflower.storage.summary import SummaryMetrics
from wattflower.strategy_api import server as planning
from wattflower.strategy_api.context import Replies, ServerRound, Trainings
from wattflower.training.jobs import TrainingJob, TrainingResult
from wattflower.training.optimizers import GRADIENT_OFFSET_KEY
from wattflower.training.quantization import ModelQuantizer


class ServerEngine(SynchronousEngine):
    def __init__(
        self,
        inputs: EngineInputs,
        strategy: planning.ServerPlanner,
        bytes_per_sample: float,
        server: ServerExecutor,
        evaluator: ServerEvaluator | None = None,
        verifier: WorkVerifier | None = None,
    ) -> None:
        super().__init__(inputs, evaluator)
        environment, constants = inputs.environment, inputs.constants
        self._strategy, self._bytes_per_sample = strategy, bytes_per_sample
        self._server, self._verifier = server, verifier
        self._is_excluded = np.zeros(environment.node_count, bool)
        """Real clients that failed when each shard is used once. Retries would have no limit."""
        self._pricer = CohortPricer(
            environment, constants, self._state, self._model_work, strategy, bytes_per_sample
        )
        battery_joules = environment.devices.battery_joules
        self._has_quantized_downloads = bool(constants.quantizer) and (
            planning.count_training_clients(strategy, constants, battery_joules) != 0
        )
        """If false, the final broadcast is the only message that can have a quantized model."""
        self._send_loss_state(self._strategy, self._server)

    def get_summary_metrics(self, totals: Totals) -> SummaryMetrics:
        data_bytes = float(self._constants.samples.sum() * self._bytes_per_sample)
        metrics = compute_traffic_metrics(self._environment, totals, data_bytes)
        return replace(super().get_summary_metrics(totals), server=metrics)

    def finalize_run(self, timeout_seconds: float) -> Finalization | None:
        """Send the model to each client once it is online. The rows belong to the last round."""
        if not self._constants.has_server_broadcast:
            return None
        state, availability, rows = self._state, self._environment.availability, list[Rows]()
        last_round, start_seconds = state.round_index - 1, state.sim_seconds
        has_result = np.zeros(self._environment.node_count, bool)
        while len(pending := np.flatnonzero(~has_result & state.can_work)):
            arrival = availability.wait_for_online_nodes(last_round, state.sim_seconds, pending)
            if not arrival or arrival.seconds > start_seconds + timeout_seconds:
                break
            snapshot = super()._wait_for_nodes(state.sim_seconds) or arrival
            timeline = self._create_timeline(last_round, snapshot)
            receivers = np.intersect1d(pending, snapshot.online)
            if self._constants.quantizer and not (self._has_quantized_downloads or rows):
                timeline.add_cloud_aggregation(1)  # The only encoding.
            timeline.add_download(receivers, self._whole_models.count_bytes())
            self._whole_models.price_decoding(timeline, receivers)
            has_result[receivers] = timeline.mark_lost_rows()[receivers]
            timeline.end_round(snapshot.online, arrival.seconds - snapshot.seconds)
            rows.append(timeline.rows)
            state.sim_seconds = max(arrival.seconds, snapshot.seconds + timeline.seconds)
        seconds, reach = (
            state.sim_seconds - start_seconds,
            (float(has_result.mean()), bool(has_result.all())),
        )
        return Finalization(concatenate_rows(rows), seconds, state.sim_seconds, *reach)

    def read_weights(self, file: BinaryIO) -> None:
        """Also fetch again, at no cost, the shards that were uploaded before the checkpoint."""
        super().read_weights(file)
        if clients := np.flatnonzero(uploaded := self._state.uploaded).tolist():
            uploaded[clients] = np.isin(clients, self._server.receive_shards(clients))

    def _wait_for_nodes(self, seconds: float) -> OnlineSnapshot | None:
        """After an empty round in which all online shards were uploaded, wait for another node."""
        state = self._state
        state.disconnected[:] = self._is_excluded
        state.disconnected[self._server.list_disconnected_clients()] = True
        snapshot = super()._wait_for_nodes(seconds)
        if not (snapshot and state.last_round_was_empty):
            return snapshot
        pending = np.flatnonzero(~state.uploaded & state.can_work)
        if len(pending) and state.uploaded[snapshot.online].all():
            availability = self._environment.availability
            arrival = availability.wait_for_online_nodes(state.round_index, seconds, pending)
            return arrival and super()._wait_for_nodes(arrival.seconds)
        return snapshot

    def _run_round(self, timeline: RoundTimeline, snapshot: OnlineSnapshot) -> list[TrainingResult]:
        if self._verifier:
            self._verifier.clear_reports()
        model = torch.from_numpy(self._server.model)
        r = ServerRound(self._constants, self._state, snapshot.online, model)
        cohort = planning.plan_cohort(self._strategy, r)
        if r.shards_once and not len(cohort.nodes):
            raise RunError(f"No client was selected in round {r.index}, so no shard can be used.")
        self._validate_online(snapshot, cohort.nodes, "select")
        priced_work = self._pricer.price_round(timeline, snapshot, r, cohort)
        is_online = timeline.mark_lost_rows()
        arrived = cohort.nodes[is_online[cohort.nodes]]
        # A replay skips `update`, which may read any of these.
        self._log.add_plan(snapshot.online, cohort.nodes, arrived, cohort.uploads)

        trainings = {node: train for node, train in cohort.trainings.items() if is_online[node]}
        self._state.consumed[arrived] = True
        results = self._train_and_aggregate(timeline, r, trainings)
        if uploads := [client for client in cohort.uploads if is_online[client]]:
            self._state.uploaded[self._server.receive_shards(uploads)] = True
            self._metering.end_phase(r.index, "aggregate")
        if self._server.has_fallible_clients:
            unfinished = [*trainings, *(c for c in uploads if not self._state.uploaded[c])]
            failed = np.setdiff1d(unfinished, [result.client for result in results]).astype(int)
            timeline.drop_nodes(failed, list(Activity))
            is_online[failed] = self._state.consumed[failed] = False
            self._is_excluded[failed] = r.shards_once
            arrived = arrived[is_online[arrived]]
        if self._verifier:
            expected = [work for work in priced_work if is_online[work.client]]
            self._verifier.verify_reports(r.index, expected)
        if request := planning.plan_cloud_training(self._strategy, r, arrived):
            clients, train = request.clients, request.train
            self._model_work.add_cloud_training(timeline, r.index, clients, train)
            self._send_loss_state(self._strategy, self._server)
            if not self._has_quantized_downloads:
                self._restore_exact_model()
            job = self._state.create_job(CLOUD_NODE, train)
            result = self._server.train_in_cloud(r.index, clients.tolist(), job)
            results += self._resolve_results([TrainingJob(c, train) for c in clients], [result])
            self._metering.end_phase(r.index, "train")
        if self._constants.quantizer and results:
            self._quantize_model(timeline, self._constants.quantizer)
        timeline.end_round(cohort.nodes if r.shards_once else r.online)
        return results

    def _quantize_model(self, timeline: RoundTimeline, quantizer: ModelQuantizer) -> None:
        """Keep the model that clients decode, and add its rounding error to the next one."""
        if self._has_quantized_downloads:
            timeline.add_cloud_aggregation(1)  # Like a mean, it reads the model from memory once.
        else:
            self._log.add_plan("no downloads")  # For `hybrid`, that depends on the prices.
            if not self._constants.has_server_broadcast:
                return
        residuals = self._state.residuals
        exact = torch.from_numpy(self._server.model) + residuals.get(CLOUD_NODE, 0)
        decoded = quantizer.quantize_weights(exact)
        self._server.model, residuals[CLOUD_NODE] = decoded.numpy(), exact - decoded

    def _restore_exact_model(self) -> None:
        """Undo `_quantize_model`, whose result was only evaluated."""
        if (residual := self._state.residuals.pop(CLOUD_NODE, None)) is not None:
            self._server.model = self._server.model + residual.numpy()

    def _train_and_aggregate(
        self, timeline: RoundTimeline, r: ServerRound, trainings: Trainings
    ) -> list[TrainingResult]:
        if not trainings:
            return []
        output, results = self._train_clients(r, trainings)
        if results:
            timeline.add_cloud_aggregation(
                len(results) * (1 + self._strategy.extra_vectors.uploaded)
            )
        if isinstance(output, Replies):
            self._server.model = self._convert_model(r, self._strategy.aggregate(r, output))
        elif output is not None:
            self._server.model = self._convert_model(r, self._strategy.update(r, output), output)
        self._metering.end_phase(r.index, "aggregate")
        return results

    def _train_clients(
        self, r: ServerRound, trainings: Trainings
    ) -> tuple[Replies | Tensor | None, list[TrainingResult]]:
        """Train from the server's model. Return the replies, or else their mean if there is one."""
        strategy, clients = self._strategy, np.fromiter(trainings, np.int64)
        fractions = planning.compute_aggregation_weights(strategy, r.samples[clients].tolist())
        jobs = list(map(self._state.create_job, trainings, trainings.values(), fractions.tolist()))
        if strategy.has_gradient_offset():
            jobs = [self._attach_gradient_offset(r, job) for job in jobs]
        per_client = planning.needs_replies(strategy, is_compressed=bool(self._constants.codec))
        self._send_loss_state(self._strategy, self._server)
        weights, results = self._server.train(r.index, jobs, per_client)
        self._record_losses(results := self._resolve_results(jobs, results))
        self._metering.end_phase(r.index, "train")
        has_replied = np.isin(clients, [result.client for result in results])
        if weights is None or not fractions[has_replied].any():
            return None, results
        models = torch.from_numpy(weights)
        if not has_replied.all():
            trainings = {client: trainings[client] for client in clients[has_replied].tolist()}
            models = models if per_client else models / float(fractions[has_replied].sum())
        return self._create_replies(r, trainings, models) if per_client else models, results

    def _attach_gradient_offset(self, r: ServerRound, job: TrainingJob) -> TrainingJob:
        with add_error_context(job.client):
            offset = self._strategy.compute_gradient_offset(r, job.client)
        if offset is None:
            return job
        offset = planning.validate_model(r, offset, "gradient offset").detach().float().contiguous()
        state = {GRADIENT_OFFSET_KEY: list(r.parameters(offset).values())}
        return replace(job, optimizer_state=(job.optimizer_state or {}) | state)

    def _create_replies(self, r: ServerRound, trainings: Trainings, models: Tensor) -> Replies:
        clients, uncompressed = np.fromiter(trainings, np.int64), None
        if codec := self._constants.codec:
            uncompressed = models.clone() if self._strategy.extra_vectors.uploaded else None
            initial = torch.from_numpy(self._server.model)
            for client, model in zip(trainings, models, strict=True):
                compress_upload(codec, self._state.residuals, client, initial, model)
        return Replies(clients, models, r.losses[clients], list(trainings.values()), uncompressed)

    @staticmethod
    def _convert_model(r: ServerRound, model: object, mean: Tensor | None = None) -> Weights:
        """Copy `model` unless it is `mean`, because the strategy may keep it and modify it."""
        tensor = planning.validate_model(r, model).detach()
        return tensor.to(torch.float32, copy=model is not mean).numpy()

    def _has_unlogged_effects(self) -> bool:
        strategy_class, base = type(self._strategy), planning.ServerPlanner
        methods = "update", "aggregate", "mean", "compute_gradient_offset"
        return (
            any(getattr(strategy_class, name) is not getattr(base, name) for name in methods)
            or self._strategy.has_custom_loss()
            or "weights" in self._state.signals_read
        )
