from apex_zmq.learner.cluster.actor_assignment import ActorAssigner
from apex_zmq.monitoring.activity import Activity


def test_late_actors_get_new_seeds_and_the_ladder_spreads_over_the_living():
    first, second, third = (Activity("actor").status("run", envs=envs) for envs in (4, 2, 8))
    assigner = ActorAssigner()

    def assignments(*statuses):
        return [
            tuple(dict(assignment).values())
            for assignment in assigner.assign(list(statuses)).values()
        ]

    assert assignments(first) == [(0, 0, 4)]
    assert assignments(second, first) == [(0, 0, 6), (1, 4, 6)]
    assert assignments(third, second) == [(1, 0, 10), (2, 2, 10)]
