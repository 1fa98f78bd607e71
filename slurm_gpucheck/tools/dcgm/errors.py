"""What each of DCGM's errors means for the node. The ids are those of dcgm_errors.h.

DCGM's own severity does not tell: a GPU that overheats has the lowest, and a missing library a higher one.
"""

from enum import Enum, auto
from typing import NamedTuple

from slurm_gpucheck.model.results import Action
from slurm_gpucheck.tools.dcgm.results import Error

SEVERITY_ISOLATE = 2
SEVERITY_RESET = 6


class Kind(Enum):
    FAULT = auto()
    SETTING = auto()  # a site's choice, which DCGM dislikes
    OWN_TROUBLE = auto()  # DCGM could not test
    NOT_APPLICABLE = auto()  # why a test was skipped


class Meaning(NamedTuple):
    kind: Kind
    action: Action = Action.NONE


_SETTING = Meaning(Kind.SETTING, Action.CONFIG)
_OWN_TROUBLE = Meaning(Kind.OWN_TROUBLE)
_NOT_APPLICABLE = Meaning(Kind.NOT_APPLICABLE)
_RECHECK = Meaning(Kind.FAULT, Action.RECHECK)
_CONFIG = Meaning(Kind.FAULT, Action.CONFIG)
_RESET = Meaning(Kind.FAULT, Action.RESET)
_REBOOT = Meaning(Kind.FAULT, Action.REBOOT)
_INSPECT = Meaning(Kind.FAULT, Action.INSPECT)
_RMA = Meaning(Kind.FAULT, Action.RMA)

# An id -> its meaning, and words by which its message is known in a table. All other ids are faults.
_KNOWN = {
    80: (_RMA, "row remapping failed"),
    118: (_RMA, "SRAM threshold count exceeded"),
    132: (_RMA, "exceeded uncorrectable row remap limit"),
    120: (_REBOOT, "fallen off the bus"),
    126: (_REBOOT, "(NODE_REBOOT)"),
    6: (_RESET, "pending retired page"),
    51: (_RESET, "error using CUDA API"),
    81: (_RESET, "uncontained error"),
    83: (_RESET, "pending page retirements"),
    85: (_RESET, "row remappings are pending"),
    125: (_RESET, "requires a reset"),
    23: (_CONFIG, "driver on the denylist"),
    108: (_RECHECK, None),  # the fabric manager has not started
    112: (_RECHECK, "Fabric Manager (Cluster UUID"),
    123: (_RECHECK, "fabric state is"),
    25: (_SETTING, "processes with graphics contexts"),
    28: (_SETTING, "performance-limiting environment variable"),
    29: (_SETTING, "persistence mode for GPU"),
    72: (_SETTING, "enforced power limit"),
    18: (_OWN_TROUBLE, "could not be accessed directly"),
    21: (_OWN_TROUBLE, "bad parameter to function"),
    22: (_OWN_TROUBLE, "cannot open library"),
    26: (_OWN_TROUBLE, "could not connect to the host engine"),
    27: (_OWN_TROUBLE, "could not query field"),
    32: (_OWN_TROUBLE, "unable to get field information"),
    37: (_OWN_TROUBLE, "is not supported by this API"),
    44: (_OWN_TROUBLE, "internal error during the test"),
    47: (_OWN_TROUBLE, "aborted early"),
    49: (_OWN_TROUBLE, "unable to generate / collect stat"),
    53: (_OWN_TROUBLE, "unable to add field watches"),
    56: (_OWN_TROUBLE, "couldn't allocate at least"),
    67: (_OWN_TROUBLE, "error using DCGM API"),
    73: (_OWN_TROUBLE, "bytes on the host"),
    82: (_OWN_TROUBLE, "no valid GPUs passed"),
    89: (_OWN_TROUBLE, None),  # 89 to 93: the EUD program could not start, or did not end
    90: (_OWN_TROUBLE, None),
    91: (_OWN_TROUBLE, None),
    92: (_OWN_TROUBLE, None),
    93: (_OWN_TROUBLE, None),
    96: (_OWN_TROUBLE, "does not have permissions to create a file"),
    97: (_OWN_TROUBLE, None),  # the host engine could not be paused
    124: (_OWN_TROUBLE, None),  # a test's program has the wrong permissions
    130: (_OWN_TROUBLE, None),  # DCGM asks for the test to be run again
    48: (_NOT_APPLICABLE, "test is skipped"),
    55: (_NOT_APPLICABLE, "because ECC is not enabled"),
    60: (_NOT_APPLICABLE, "ECC memory is not turned on"),
    68: (_NOT_APPLICABLE, "without 2 or more gpus"),
    74: (_NOT_APPLICABLE, "GPU operating mode"),
    78: (_NOT_APPLICABLE, "does not support the L1 cache test"),
    117: (_NOT_APPLICABLE, "was skipped"),
}
# nvbandwidth does not start on a GPU that is still busy, often with DCGM's previous test.
# It says so under ids that real faults share.
_NOT_IDLE = "memory copy utilization"


def meaning_of(error: Error) -> Meaning:
    if _mentions(error.text, _NOT_IDLE):
        return _OWN_TROUBLE
    if error.id in _KNOWN:
        return _KNOWN[error.id][0]
    if error.id is None:
        for meaning, words in _KNOWN.values():
            if words and _mentions(error.text, words):
                return meaning
    return _RESET if error.severity == SEVERITY_RESET else _INSPECT


def _mentions(text: str, words: str) -> bool:
    """Without regard to spaces, which a pasted table has lost or gained."""
    return "".join(words.lower().split()) in "".join(text.lower().split())
