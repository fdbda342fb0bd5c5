"""Tool calls that are held until someone approves them.

An *attached* approval lasts while its run waits, and that run sends the call. A *detached* one outlives its run: the
model is told that the call is `queued`, and a background worker sends it. Read state.py, gate.py and worker.py first.
"""

from gateway.execution.approvals.records import Approvals
from gateway.execution.approvals.state import Approval, ApprovalStatus

__all__ = ["Approval", "ApprovalStatus", "Approvals"]
