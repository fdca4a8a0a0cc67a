"""Decides which node reads the source, among those that need bytes which none of them has.

A node first claims, then asks all its peers again, and reads only if none of them claims or reads. Of two nodes, one
therefore sees the other in time, even if only one of them has been told of the other. A reader that gets nowhere is no
rival. Its successor has a higher term, to which it gives way, and takes what it has so far from it like any peer.
"""

from collections.abc import Sequence

from workerpool.weights.peers.offer import Claim


def next_claim(own: Claim, rivals: Sequence[Claim], highest_term: int, all_asked: bool) -> Claim:
    """`all_asked` is whether every peer that answers has been asked since this node's claim last changed."""
    following = Claim("following", own.term, own.rank)
    readers = [rival for rival in rivals if rival.role == "reading"]
    claimants = [rival for rival in rivals if rival.role == "claiming"]

    if own.role == "reading":
        return following if _any_precedes(readers, own) else own
    if readers:
        return following
    if own.role == "following":
        return own if claimants else Claim("claiming", highest_term + 1, own.rank)

    if _any_precedes(claimants, own):
        return following
    if claimants or not all_asked:  # A later claimant gives way, unless it has not been told of this node.
        return own
    return Claim("reading", max(own.term, highest_term + 1), own.rank)


def _any_precedes(rivals: Sequence[Claim], own: Claim) -> bool:
    return any((-rival.term, rival.rank) < (-own.term, own.rank) for rival in rivals)
