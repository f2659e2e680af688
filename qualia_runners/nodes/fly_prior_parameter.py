"""Loads the fly prior for the `explore` node, and follows its coupling scale."""

import math
from dataclasses import asdict
from typing import Any

from qualia.msg import BeliefRisk as BeliefRiskMessage
from rcl_interfaces.msg import SetParametersResult

from qualia_braid.fly_prior.file import choose_prior
from qualia_braid.fly_prior.prior import BeliefRisk, FlyPrior, adapt_coupling_scale
from qualia_core.errors import QualiaError
from qualia_core.state import flags
from qualia_ros import topics
from qualia_ros.base_node import StackNode

PARAMETER = "fly.coupling_scale"


class FlyPriorParameter:
    def __init__(self, node: StackNode) -> None:
        self.risk = BeliefRisk()
        self._node, self._scale = node, math.nan
        self._risks = node.publisher(topics.BELIEF_RISK)
        self._prior: FlyPrior | None = None
        try:
            self._prior = choose_prior(node.settings.fly)
        except QualiaError as error:
            node.warn(f"continuing without a fly prior: {error}")
        node.ros.declare_parameter(PARAMETER, float(flags.coupling_scale(node.run)))
        node.ros.add_on_set_parameters_callback(self._set_parameters)
        self._poll_scale()
        node.every(0.5, self._poll_scale)

    def adapt(self, *, failed: bool) -> None:
        if (fly := self._node.settings.fly).adapt:
            scale = adapt_coupling_scale(
                flags.coupling_scale(self._node.run), failed=failed, baseline=fly.coupling_scale
            )
            flags.set_coupling_scale(self._node.run, scale)

    def _set_parameters(self, parameters: list[Any]) -> Any:
        try:
            for parameter in parameters:
                if parameter.name == PARAMETER:
                    flags.set_coupling_scale(self._node.run, parameter.value)
        except ValueError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _poll_scale(self) -> None:
        if (scale := flags.coupling_scale(self._node.run)) == self._scale:
            return
        self._scale = scale
        self.risk = self._prior.risk(scale) if self._prior else BeliefRisk()
        self._risks.publish(BeliefRiskMessage(**asdict(self.risk), coupling_scale=float(scale)))
        weights = " ".join(f"{name}={weight:.6f}" for name, weight in asdict(self.risk).items())
        self._node.log_info(f"fly prior: risk {weights}" if self._prior else "fly prior: off")
