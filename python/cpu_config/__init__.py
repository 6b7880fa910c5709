"""Places workers that no wrapper reaches: those of mp.spawn, Lightning, accelerate or a multiprocessing pool."""

from cpu_config._bind import PlacementWarning, bind
from cpu_config._plan import Error, Plan, Rank, plan

__all__ = ["Error", "PlacementWarning", "Plan", "Rank", "bind", "plan"]
