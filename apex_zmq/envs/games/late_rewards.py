"""Credits an agent's last action with what the agent is paid after it has left the game."""

import copy
from collections import Counter
from typing import Any

from apex_zmq.envs.games.turns import ABSENT, Turn, Turns
from apex_zmq.envs.stepping.checks import as_number
from apex_zmq.errors import MalformedError
from apex_zmq.experience.rows import FINAL, FIRST


def with_late_rewards(turns: Turns, name: str, most_moves: int) -> Turns:
    """Passes on a game's `turns`, but delays each agent's last one to add later rewards to it.

    The delay ends with the game, when the agent rejoins, or after every `most_moves` of any agent.
    """
    held: dict[Any, Turn] = {}
    advances: dict[Any, float] = {}  # paid to agents that have not joined yet
    moves: Counter[Any] = Counter()
    actions: Any = None
    while True:
        try:
            came = turns.send(actions)
        except StopIteration:
            break
        released, acting, is_overdue = [], [], False
        for turn in came:
            agent = turn.agent
            if turn.flags == ABSENT:
                if agent in held:
                    info = {**held[agent].info, **turn.info}
                    held[agent] = _paid(held[agent], turn.reward, name)._replace(info=info)
                elif agent not in moves:
                    advances[agent] = _paid(turn, advances.get(agent, 0), name).reward
                elif _paid(turn, 0, name).reward:
                    raise MalformedError(
                        f"{name} paid {agent} after it had left, too late for its last action in "
                        f"a game of over {most_moves:,} moves; raise evaluation.max_steps"
                    )
                continue
            if agent in held:
                released.append(held.pop(agent))
            if agent in advances:
                turn = _paid(turn, advances.pop(agent), name)
            moves[agent] += not turn.flags & FIRST
            is_overdue |= moves[agent] % most_moves == 0 and not turn.flags & FIRST
            if turn.flags & FINAL:  # the game may overwrite what it has returned
                observation = copy.deepcopy(turn.observation)
                held[agent] = turn._replace(observation=observation, info={**turn.info})
            else:
                acting.append(turn)
        if released:
            yield released
        if is_overdue:
            acting, held = [*acting, *held.values()], {}
        actions = (yield acting) if acting else {}
    if held:
        yield [*held.values()]


def _paid(turn: Turn, more: Any, name: str) -> Turn:
    try:
        return turn._replace(reward=as_number(turn.reward, "reward") + as_number(more, "reward"))
    except ValueError as error:
        raise MalformedError(f"{name} returned for {turn.agent} {error}") from None
