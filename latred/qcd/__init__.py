"""A small lattice QCD client of latred: gauge fields, the Wilson operator and the pion."""

from latred.public import publish as _publish
from latred.qcd.formats import read_gauge
from latred.qcd.gauge import gauge_field, plaquette, weak_field
from latred.qcd.hopping import GAMMA
from latred.qcd.ildg import IldgHeader, read_ildg, read_ildg_header
from latred.qcd.pion import pion_correlator, point_sources
from latred.qcd.wilson import Schur, Wilson
from latred.qcd.writing import write_gauge

__all__ = [
    "GAMMA",
    "IldgHeader",
    "Schur",
    "Wilson",
    "gauge_field",
    "pion_correlator",
    "plaquette",
    "point_sources",
    "read_gauge",
    "read_ildg",
    "read_ildg_header",
    "weak_field",
    "write_gauge",
]

_publish(__name__)
