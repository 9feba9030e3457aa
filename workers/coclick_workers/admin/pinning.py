"""Pin and unpin models. A pin is a rule in the control topic, so it survives a loss of Redis."""

from coclick.errors import CoclickError
from coclick.messaging.messages import ModelRequest, encode_message
from coclick.messaging.protocol import Message
from coclick.store.tables.manifests import ModelRegistry
from coclick_workers.runtime.deployment import Deployment


def pin_model(deployment: Deployment, model_id: str) -> None:
    """Replace any pin with `model_id`. Raise `CoclickError` if it is missing."""
    _validate_model(deployment, model_id)
    control = deployment.control
    control.append_rules([("pin", model_id)])
    try:
        # The pin now prevents eviction, but the learner may have evicted the model just before.
        _validate_model(deployment, model_id)
    except CoclickError:
        control.append_rules([("pin", model_id)], active=False)
        raise
    # Remove the old pins last, so that the latest model is never active in between.
    control.append_rules(
        [("pin", pinned_id) for pinned_id in control.rules.pins - {model_id}], active=False
    )
    registry = ModelRegistry.read(deployment.store)
    if (pinned := registry.find(model_id)) and pinned.features != registry.manifests[0].features:
        # The learner refits a pinned model with other features when it handles a request.
        deployment.log.send([Message(deployment.topics.triplets, encode_message(ModelRequest()))])


def unpin_model(deployment: Deployment) -> bool:
    """Remove all pins. Return True if there were any."""
    control = deployment.control
    control.sync_rules()
    if pins := control.rules.pins:
        control.append_rules([("pin", pinned_id) for pinned_id in pins], active=False)
    return bool(pins)


def _validate_model(deployment: Deployment, model_id: str) -> None:
    if not ModelRegistry.read(deployment.store).find(model_id):
        raise CoclickError(f"there is no model {model_id!r}: `coclick models` lists them")
