"""Philox4x32-10 on Python's integers, from Salmon, Moraes, Dror and Shaw (SC11)."""

import math

WORD = 2**32


def philox(counter, key):
    (a, b, c, d), (k, m) = counter, key
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * a, WORD), divmod(0xCD9E8D57 * c, WORD)
        a, b, c, d = high1 ^ b ^ k, low1, high0 ^ d ^ m, low0
        k, m = (k + 0x9E3779B9) % WORD, (m + 0xBB67AE85) % WORD
    return a, b, c, d


def _halves(key, site, draw):
    a, b, c, d = philox((site % WORD, site // WORD, draw, 1), (key % WORD, key // WORD))
    return a + b * WORD, c + d * WORD


def _unit(bits):
    return ((bits >> 12) + 0.5) / 2**52


def uniform(key, site, draw):
    return _unit(_halves(key, site, draw)[0])


def normal(key, site, draw):
    first, second = _halves(key, site, draw)
    angle = (_unit(second) - 0.5 + second % 4) * math.pi / 2
    return math.sqrt(-2 * math.log(_unit(first))) * math.cos(angle)
