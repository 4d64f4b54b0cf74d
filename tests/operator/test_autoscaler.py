from keyaki_operator.autoscaler import GROW_AFTER_SECONDS, Autoscaler
from keyaki_operator.pool import Autoscaling
from tests.operator.fakes import tree

IDLE = 60
LONG_AGO = 10 * IDLE


class Pool:
    """Shows an autoscaler the root's status once a second, and does as it says."""

    def __init__(self, replicas, least=0, most=10):
        self.replicas = replicas
        self._policy = Autoscaling(least, most, IDLE)
        self._autoscaler = Autoscaler()
        self._now = 0

    def after(self, seconds, status):
        for _ in range(seconds):
            self._now += 1
            self.replicas = self._autoscaler.decide(self._policy, self.replicas, status, self._now)
        return self.replicas


def test_a_query_at_zero_wakes_the_pool_at_once():
    pool = Pool(0)
    assert pool.after(100, tree(idle=LONG_AGO)) == 0
    assert pool.after(1, tree(queued=30)) == 1


def test_a_root_that_has_just_started_does_not_wake_the_pool():
    assert Pool(0).after(5, tree(idle=1)) == 0


def test_only_lasting_work_grows_the_pool():
    pool, crowded = Pool(2), tree(2, tasks=2, running=2, queued=2)
    assert pool.after(GROW_AFTER_SECONDS - 1, crowded) == 2
    assert pool.after(1, tree(2)) == 2
    assert pool.after(GROW_AFTER_SECONDS - 1, crowded) == 2
    assert pool.after(2, crowded) == 8


def test_leaves_that_are_yet_to_start_are_not_asked_for_twice():
    assert Pool(2).after(100, tree(2, tasks=1, running=1)) == 3


def test_leaves_with_many_slots_take_more_work():
    assert Pool(1).after(10, tree(1, slots=16, tasks=8, running=2, queued=4)) == 1


def test_the_pool_keeps_within_its_bounds():
    pool = Pool(0, least=2, most=4)
    assert pool.after(1, tree(idle=LONG_AGO)) == 2
    assert pool.after(10, tree(2, tasks=9, running=2, queued=99)) == 4
    assert pool.after(2 * IDLE, tree(4, idle=LONG_AGO)) == 2


def test_the_pool_shrinks_to_the_most_that_it_needed_in_the_idle_time():
    pool, light = Pool(8), tree(8, running=2)
    assert pool.after(IDLE, light) == 8
    assert pool.after(2, light) == 3
    assert pool.after(IDLE - 1, tree(3, idle=LONG_AGO)) == 3
    assert pool.after(2, tree(3, idle=LONG_AGO)) == 0


def test_queries_between_looks_keep_one_leaf():
    assert Pool(3).after(3 * IDLE, tree(3, idle=0.5)) == 1


def test_a_size_set_by_hand_is_held_for_the_idle_time():
    pool = Pool(0)
    pool.after(100, tree(idle=LONG_AGO))
    pool.replicas = 5
    assert pool.after(IDLE, tree(5, idle=LONG_AGO)) == 5
    assert pool.after(2, tree(5, idle=LONG_AGO)) == 0
