"""Sums of products of scores over all pairs of places within a distance, on the sphere.

Places become unit vectors, so that neither the poles nor the date line need care, and a great
circle's length is a function of the straight chord.
"""

from __future__ import annotations

import numpy as np

from betahat.numerics.arrays import Floats
from betahat.numerics.threads import map_ordered, single_blas

EARTH_RADIUS_KM = 6371.0
_ALL_PAIRS = 500  # up to this many rows, comparing all is quicker than loading the tree's kernels
_LEAVES_A_TASK = 256


def neighbour_sum(
    scores: Floats, lat: Floats, lon: Floats, cutoff_km: float, taper: bool
) -> Floats:
    """sum_ij K(d_ij) s_i s_j' for scores (k, n); K is 1 up to the cutoff, or tapers to 0 there."""
    half_angle = cutoff_km / EARTH_RADIUS_KM / 2
    limit = (2 * np.sin(half_angle)) ** 2 if half_angle < np.pi / 2 else 5.0  # of a squared chord
    if len(lat) <= _ALL_PAIRS:
        chords = sum(np.subtract.outer(x, x) ** 2 for x in _unit_vectors(lat, lon))
        weights = (chords <= limit) * 1.0
        if taper:
            weights *= 1 - np.arcsin(np.minimum(np.sqrt(chords) / 2, 1)) / half_angle
        return scores @ weights @ scores.T

    from betahat.variance import tree_kernels as kernels

    lat, lon = (np.require(x, np.float64, ["C", "W"]) for x in (lat, lon))
    shift = len(lat).bit_length()
    keys = kernels.curve_keys(lat, lon, shift)
    keys.sort()
    keys, places, totals = kernels.merge_places(keys, shift, lat, lon, np.ascontiguousarray(scores))
    points = _unit_vectors(places[0], places[1])
    nodes, boxes, sums = kernels.grow(keys, points, totals)
    leaves = np.flatnonzero(nodes[:, 2] < 0)
    leaves = leaves[np.argsort(nodes[leaves, 0])]

    def summed(start: int) -> Floats:
        some = leaves[start : start + _LEAVES_A_TASK]
        own = totals[nodes[some[0], 0] : nodes[some[-1], 1]]
        near = np.zeros_like(own)
        reach = half_angle if taper else 0.0
        kernels.add_earlier(some, nodes, boxes, sums, points, totals, limit, reach, near)
        return own.T @ near

    with single_blas():
        half = np.sum(list(map_ordered(summed, range(0, len(leaves), _LEAVES_A_TASK))), axis=0)
    return half + half.T


def _unit_vectors(lat: Floats, lon: Floats) -> Floats:
    """(3, n) from degrees."""
    north, east = np.radians(lat), np.radians(lon)
    across = np.cos(north)
    return np.stack([across * np.cos(east), across * np.sin(east), np.sin(north)])
