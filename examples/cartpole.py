"""Balance a pole on a cart by policy gradient (REINFORCE), in Gymnasium's CartPole-v1.

python examples/cartpole.py
"""

from typing import NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray

import common
import typedgrad as tg
from typedgrad import Variable, f32, i64, nn, optim

DISCOUNT = 0.99


class Policy(nn.Module):
    def __init__(self, device: tg.Device) -> None:
        super().__init__()
        self.hidden = nn.Linear(4, 64, device=device)
        self.actions = nn.Linear(64, 2, device=device)

    def forward(self, x: Variable[f32]) -> Variable[f32]:
        """The scores of a push to the left and to the right."""
        return self.actions(tg.tanh(self.hidden(x)))


class Episodes(NamedTuple):
    """Each has the axes (time, episode) first. A reward is 1, or 0 once its episode is over."""

    states: NDArray[np.float32]
    actions: NDArray[np.int64]
    rewards: NDArray[np.float32]

    def mean_return(self) -> float:
        return float(self.rewards.sum(axis=0).mean())


def play(policy: Policy, count: int, seed: int, device: tg.Device) -> Episodes:
    """Play `count` episodes side by side, drawing each action from the policy."""
    carts = gymnasium.make_vec("CartPole-v1", count)
    state, _ = carts.reset(seed=seed)
    states, actions, rewards, going = [], [], [], np.ones(count, bool)
    with tg.no_grad():
        while going.any():
            chances = tg.softmax(policy(tg.variable(state, f32, device=device)))
            states.append(state)
            actions.append(tg.multinomial(chances, 1)[:, 0].to(tg.CPU()).numpy())
            state, reward, fell, lasted, _ = carts.step(actions[-1])
            rewards.append(reward * going)
            going = going & ~(fell | lasted)
    carts.close()
    return Episodes(np.stack(states), np.stack(actions), np.stack(rewards))


def advantages(rewards: NDArray[np.float32]) -> NDArray[np.float32]:
    """How much more followed each step than followed that step of the other episodes."""
    returns = rewards.copy()
    for time in reversed(range(len(returns) - 1)):
        returns[time] += DISCOUNT * returns[time + 1]
    baseline = returns.sum(axis=1, keepdims=True) / rewards.sum(axis=1, keepdims=True)
    gains = (returns - baseline) * rewards
    return np.asarray(gains / (gains[rewards > 0].std() + 1e-6), np.float32)


def train(updates: int, seed: int, device: tg.Device) -> Policy:
    policy, log = Policy(device), tg.train.Log()
    optimizer = optim.Adam(policy.parameters(), lr=0.02)
    schedule = optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, updates)
    for update in tg.train.progress(range(1, updates + 1), "training"):
        episodes = play(policy, 32, seed + update, device)
        scores = policy(tg.variable(episodes.states, f32, device=device))
        taken = tg.variable(episodes.actions, i64, device=device)
        surprise = tg.cross_entropy(scores, taken, reduction="none")
        loss = (surprise * tg.variable(advantages(episodes.rewards), f32, device=device)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if update % 10 == 0:
            log.write(update=update, mean_return=episodes.mean_return())
    return policy


def main() -> None:
    parser = common.options(__doc__)
    parser.add_argument("--updates", type=common.positive, default=60)
    args = parser.parse_args()
    device, seed = common.start(args), abs(args.seed) * 100_000
    policy = train(10 if args.quick else args.updates, seed, device)
    tg.train.Log().write(episodes=100, mean_return=play(policy, 100, seed, device).mean_return())


if __name__ == "__main__":
    common.run(main)
