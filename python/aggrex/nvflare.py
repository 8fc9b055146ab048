"""aggrex in NVFlare."""

# mypy: disable-error-code="import-untyped"

import collections
import threading
from collections.abc import Mapping
from typing import Any

from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_constant import FLMetaKey
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.abstract.model import ModelLearnableKey
from nvflare.app_common.aggregators import model_aggregator
from nvflare.app_common.aggregators.weighted_aggregation_helper import (
    WeightedAggregationHelper,
    filter_aggregatable_metrics,
)
from nvflare.app_common.app_constant import AppConstants
from nvflare.app_common.app_event_type import AppEventType
from nvflare.app_common.utils.fl_model_utils import FLModelUtils

from aggrex import _native
from aggrex._errors import InputError, RoundError
from aggrex._result import Result
from aggrex._server import Server, checked_weight

__all__ = ["ModelAggregator"]

_Site = tuple[str, Any, float, bool]  # Name, arrays or error, weight, and whether it is a DIFF.


def _arrays(params: Any) -> dict[str, Any]:
    """Loads the tensors that NVFlare has offloaded to disk."""
    if not isinstance(params, Mapping):
        raise InputError(f"its params are a {type(params).__name__}, not a dict")
    return {k: v.materialize() if hasattr(v, "materialize") else v for k, v in params.items()}


def _shifted(arrays: dict[str, Any], base: Mapping[str, Any], sign: int) -> dict[str, Any]:
    """A DIFF as a FULL model, or the reverse. What does not fit is left for the round to name."""
    try:
        return {
            name: array + sign * base[name]
            if name in base and array.shape == base[name].shape
            else array
            for name, array in arrays.items()
        }
    except (AttributeError, TypeError, RuntimeError) as error:
        raise InputError(f"its params_type is not that of the other sites: {error}") from None


class ModelAggregator(model_aggregator.ModelAggregator):
    """Aggregates with an aggrex pipeline. Pass it as `aggregator=` to FedAvg or FedAvgRecipe.

    Args:
        spec: the pipeline, such as "clip(norm=1) | mean".
        state: a file for the pipeline's state, which is read if present and replaced each round.
        buffers: globs of more tensors to treat as running statistics.
        seed: fixes the randomness of codecs.
        executor: where the steps run, such as "threads(count=2)".
        partial: sites may send only some of the tensors. They are then held until the round ends.
        aggregation_weights: by site, a factor on its weight, which is its number of steps.
    """

    def __init__(
        self,
        spec: str = "mean",
        state: str | None = None,
        buffers: list[str] | None = None,
        seed: int | None = None,
        executor: str = _native.default_executor,
        partial: bool = False,
        aggregation_weights: dict[str, float] | None = None,
    ) -> None:
        super().__init__()
        FLComponent.__init__(self)  # The base class leaves it out, and with it the logger.
        # NVFlare writes a job's configuration from the attributes that are named as arguments.
        self.spec = _native.normalize_spec(spec)
        self.state = None if state is None else str(state)
        self.buffers = buffers
        self.seed = seed
        self.executor = executor
        self.partial = partial
        self.aggregation_weights = aggregation_weights
        self._server = Server(spec, state, buffers, seed, executor, partial)
        self._lock = threading.Lock()
        self._sent: Any = None
        self._base: dict[str, Any] | None = None
        self._deltas = False
        self._waiting: list[_Site] = []
        self._metrics: dict[str, tuple[Any, float]] = {}

    @property
    def result(self) -> Result | None:
        """The last round's result, with its full report. None if that round gave none."""
        return self._server.result

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        super().handle_event(event_type, fl_ctx)
        if event_type == AppEventType.BEFORE_TRAIN_TASK and self._global_model() is None:
            # A model that was handed to the controller is not yet in the context.
            task = fl_ctx.get_prop(AppConstants.TRAIN_SHAREABLE)
            self._sent = dict(FLModelUtils.from_shareable(task).params or {})

    def accept_model(self, model: FLModel) -> None:
        with self._lock:
            name = self._name_of(model)
            arrays: Any
            try:
                steps = (model.meta or {}).get(FLMetaKey.NUM_STEPS_CURRENT_ROUND)
                factor = (self.aggregation_weights or {}).get(name, 1.0)
                weight = factor * checked_weight(1 if steps is None else steps)
                arrays = _arrays(model.params)
            except InputError as error:
                arrays, weight = error, 0.0
            site = (name, arrays, weight, model.params_type == ParamsType.DIFF)
            if not self._metrics:
                self._base = self._global_model()
                if self._base is not None:
                    self._begin(site[3])
            self._metrics.setdefault(name, (model.metrics, weight))
            if self._base is None:
                self._waiting.append(site)
            else:
                self._add(*site)

    def aggregate_model(self) -> FLModel:
        with self._lock:
            try:
                return self._finish()
            except (InputError, RoundError) as error:
                base = self._global_model()
                if base is None:
                    raise
                self.logger.error(f"aggrex: the round gives no new model: {error}")
                return FLModel(params_type=ParamsType.FULL, params=base)
            finally:
                self._reset()

    def reset_stats(self) -> None:
        """Drops the round's sites. The pipeline's state stays."""
        with self._lock:
            self._reset()

    def _reset(self) -> None:
        self._server.abandon()
        self._waiting = []
        self._metrics = {}

    def _name_of(self, model: FLModel) -> str:
        peer = self.fl_ctx.get_peer_context() if self.fl_ctx else None
        name = (model.meta or {}).get("client_name") or (peer and peer.get_identity_name())
        return str(name or len(self._metrics))

    def _global_model(self) -> dict[str, Any] | None:
        model = self.fl_ctx.get_prop(AppConstants.GLOBAL_MODEL) if self.fl_ctx else None
        params = model.get(ModelLearnableKey.WEIGHTS) if model else self._sent
        return dict(params) if params else None

    def _begin(self, deltas: bool) -> None:
        self._deltas = deltas
        self._server.begin(self._base, deltas)

    def _add(self, name: str, arrays: Any, weight: float, deltas: bool) -> None:
        try:
            if deltas != self._deltas and isinstance(arrays, dict):
                if self._base is None:
                    raise InputError("its params_type is not that of most sites")
                arrays = _shifted(arrays, self._base, 1 if deltas else -1)
        except InputError as error:
            arrays = error
        self._server.add(name, arrays, weight, defer=False)

    def _finish(self) -> FLModel:
        if not self._metrics:
            raise InputError("no site replied")
        if self._waiting:
            self._begin(collections.Counter(s[3] for s in self._waiting).most_common(1)[0][0])
            for site in self._waiting:
                self._add(*site)
        result = self._server.finish()
        self.logger.info(f"aggrex: {result}")
        for rejected in result.rejected:
            self.logger.warning(f"aggrex: left out site {rejected['id']}: {rejected['reason']}")
        difference = self._deltas and self._base is None
        return FLModel(
            params_type=ParamsType.DIFF if difference else ParamsType.FULL,
            params=result.value,
            metrics=None if result.private else self._mean_metrics(result),
        )

    def _mean_metrics(self, result: Result) -> dict[str, Any] | None:
        mean = WeightedAggregationHelper()
        for site in sorted(client["id"] for client in result.accepted):
            metrics, weight = self._metrics[site]
            if weight > 0:
                mean.add(filter_aggregatable_metrics(metrics), weight, site, 0)
        return mean.get_result() or None
