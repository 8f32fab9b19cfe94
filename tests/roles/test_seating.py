from apex_zmq.reports.activity import Activity
from apex_zmq.roles.seating import Seating


def test_late_actors_get_new_seeds_and_the_ladder_spreads_over_the_living():
    first, second, third = (Activity("actor").status("run", envs=envs) for envs in (4, 2, 8))
    seating = Seating()

    def seats(*statuses):
        return [tuple(dict(seat).values()) for seat in seating.assign(list(statuses)).values()]

    assert seats(first) == [(0, 0, 4)]
    assert seats(second, first) == [(0, 0, 6), (1, 4, 6)]
    assert seats(third, second) == [(1, 0, 10), (2, 2, 10)]
