"""Chooses the config that a role uses: the learner's, or its own if that agrees with it."""

from collections.abc import Collection

from apex_zmq.errors import ConfigError
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.transport.records import Announcement

# These may differ from host to host: the path of a simulator, say.
_LOCAL_KEYS = {"env.kwargs"}


def config_for(
    run: Announcement, own: ResolvedConfig | None, allowed_imports: Collection[str]
) -> ResolvedConfig:
    learners = ResolvedConfig.of(dict(run))
    if own is None:
        for module in set(learners.config.modules) - set(allowed_imports):
            raise ConfigError(
                f"the learner's config needs the module {module}, and a name read from the "
                f"store is not imported unasked. Give the config, or --allow-import {module}"
            )
        return learners
    for key, (ours, theirs) in own.config.differences(learners.config).items():
        if (
            key.startswith(("env.", "algorithm.", "network.", "self_play.enabled"))
            and key not in _LOCAL_KEYS
        ):
            raise ConfigError(f"{key} is {ours} here, and {theirs} at the learner")
    if own.spaces != learners.spaces:
        raise ConfigError(f"the spaces are {own.spaces} here, and {learners.spaces} at the learner")
    scoring = learners.config.evaluation.model_dump(include={"metric", "minimize"})
    evaluation = own.config.evaluation.model_copy(update=scoring)
    shared = {"seed": learners.config.seed, "stop": learners.config.stop, "evaluation": evaluation}
    return ResolvedConfig(own.config.model_copy(update=shared), own.spaces, own.measured)
