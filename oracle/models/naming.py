"""Which module of the one-device model each module of a parallel one stands for."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from sbpcheck.oracle.models.placement import Piece
from sbpcheck.oracle.models.tasks import Held


def module_names(
    held: Held, pieces: Iterable[Piece], modules: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    """By one rank's names. `modules` are those of one device, with their parameters.

    A module is the very one that `build` made, or stands in its place, or else is the only one
    that holds just its weights. A wrapper such as DDP has the name of what it wraps.
    """
    holds: dict[str, set[str]] = {}
    for piece in pieces:
        holds.setdefault(piece.local, set()).add(piece.tensor)
    weights = {
        module: frozenset().union(*(holds.get(local, ()) for local in own))
        for module, own in held.modules.items()
    }
    counts = Counter(map(frozenset, modules.values()))
    by_weights = {frozenset(own): x for x, own in modules.items() if counts[frozenset(own)] == 1}

    names: dict[str, str] = {}
    scopes: dict[str, str] = {}  # the name of the module itself, or of the nearest around it
    for module, own in weights.items():  # Each comes after the one that it is in.
        parent, _, attribute = module.rpartition(".")
        scope = scopes.get(parent, "")
        place = dotted(scope, attribute)
        # A pipeline's stage numbers its layers anew, so only the weights can confirm a number.
        renumbered = attribute.isdigit() and own and own.isdisjoint(modules.get(place, ()))
        if module in held.origins:
            names[module] = held.origins[module]
        elif place in modules and not renumbered:
            names[module] = place
        elif own and own in by_weights:
            names[module] = by_weights[own]
        scopes[module] = names.get(module, scope)
    return names


def tensor_name(local: str, modules: Mapping[str, str]) -> str | None:
    """The name that a rank's tensor has by its place. `modules` is from `module_names`."""
    module, _, attribute = local.rpartition(".")
    return dotted(modules[module], attribute) if module in modules else None


def dotted(*names: str) -> str:
    return ".".join(filter(None, names))
