"""A seed's NodeOverlays, and what they did to its run."""

from collections import Counter

from tests.faults import rules
from tests.support.cluster import one_of, overlay

_PATH = "/apis/karpenter.sh/v1alpha1/nodeoverlays"
_TYPE = "node.kubernetes.io/instance-type"
_ON_DEMAND = one_of("karpenter.sh/capacity-type", "on-demand")
_SLOT = "example.com/slot"
# At list prices the pools buy c5.large. By name: the type that they buy instead, and the overlay that makes it so.
# Consolidation does not replace spot with spot, so each leaves an on-demand offering cheaper than a spot c5.large.
PRICES = {
    "discount": ("m5.large", overlay("price", one_of(_TYPE, "m5.large"), _ON_DEMAND, priceAdjustment="-85%")),
    "fixed": ("m5.xlarge", overlay("price", one_of(_TYPE, "m5.xlarge"), _ON_DEMAND, price="0.005")),
    "surcharge": ("m5.large", overlay("price", one_of(_TYPE, "c5.large"), priceAdjustment="+0.2")),
}


class Overlays:
    def __init__(self, stage, script):
        self._stage, self._script = stage, script
        # How many changes of claims had been seen when the price changed.
        self._changed_at = None

    def begin(self):
        """Before the first launch."""
        if self._script.first:
            self._stage.apply(PRICES[self._script.first][1])
        if self._script.capacity:
            self._stage.sandbox.kubelets.extra_devices = {_SLOT: "2"}
            self._stage.apply(overlay("slots", capacity={_SLOT: "2"}))

    def needing_capacity(self, deployment):
        """Only the overlay tells Joiner that a new node can run its pods."""
        if self._script.capacity:
            deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {_SLOT: "1"}
        return deployment

    def change(self):
        self._changed_at = len(self._stage.observer.history.claims)
        if self._script.last:
            self._stage.apply(PRICES[self._script.last][1])
        else:
            self._stage.request("DELETE", f"{_PATH}/price")

    def counts(self):
        script, history = self._script, self._stage.observer.history
        counts = Counter({f"overlay-price-{name}": 1 for name in (script.first, script.last) if name})
        if not (counts or script.capacity):
            return counts
        favoured = {PRICES[name][0] for name in (script.first, script.last) if name}
        launched = (claim for claim, _ in history.claims if claim.get("status", {}).get("providerID"))
        for claim in {each["metadata"]["uid"]: each for each in launched}.values():
            if "karpenter.sh/price-overlay-applied" in claim["metadata"].get("annotations", {}):
                counts["overlay-favoured-instances"] += claim["metadata"]["labels"].get(_TYPE) in favoured
            if _SLOT in claim["spec"].get("resources", {}).get("requests", {}):
                counts["overlay-capacity-instances"] += 1
        counts["overlay-seeds"], counts["overlay-capacity"] = 1, int(script.capacity)
        if self._changed_at is not None:
            counts["overlay-" + ("deleted" if not script.last else "changed" if script.first else "created")] = 1
            counts["overlay-replaced-after-change"] = rules.replaced_as_underutilized(history, self._changed_at)
        return counts
