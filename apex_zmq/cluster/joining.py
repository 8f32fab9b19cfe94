"""Chooses an actor's or evaluator's config: the learner's, or its own if the two agree."""

from collections.abc import Collection
from dataclasses import replace

from apex_zmq.config.variables import expect_consent, variables_in
from apex_zmq.errors import ConfigError
from apex_zmq.resolve import ResolvedConfig
from apex_zmq.transport.records import Announcement

# A role's own config must agree with the learner's on the keys that begin like this.
_SHARED_KEYS = ("env.", "algorithm.", "network.", "self_play.enabled")
# These keys may still differ from host to host, to give the path of a simulator, say.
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
        named = variables_in(learners.config.model_dump(mode="json"))
        expect_consent(named, "the learner's config", "Give the config")
        return learners
    for key, (ours, theirs) in own.config.differences(learners.config).items():
        if key.startswith(_SHARED_KEYS) and key not in _LOCAL_KEYS:
            raise ConfigError(f"{key} is {ours} here, and {theirs} at the learner")
    if own.spaces != learners.spaces:
        raise ConfigError(f"the spaces are {own.spaces} here, and {learners.spaces} at the learner")
    scoring = learners.config.evaluation.model_dump(include={"metric", "minimize"})
    evaluation = own.config.evaluation.model_copy(update=scoring)
    shared = {"seed": learners.config.seed, "stop": learners.config.stop, "evaluation": evaluation}
    shared["learner"] = own.config.learner.model_copy(
        update={"device": learners.config.learner.device}
    )
    return replace(own, config=own.config.model_copy(update=shared))
