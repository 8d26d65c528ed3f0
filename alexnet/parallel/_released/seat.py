from alexnet.parallel.environment import RankInfo, first_host, rank_from_environment

__all__ = ["Seat", "assigned_seat", "first_host"]

Seat = RankInfo
assigned_seat = rank_from_environment
