"""Has Vowpal Wabbit read a log, and prints the uniform policy's IPS estimate by vw-estimators."""

import sys
from collections.abc import Iterator
from pathlib import Path

import vowpalwabbit
from estimators.bandits import ips


def _labels(file: Path) -> Iterator[tuple[int, float, float]]:
    """Yields each event's number of actions, cost and probability, as the peer parses them."""
    kind = file.name.partition(".")[0]
    options = {"cb": "--cb_explore 4", "cb_adf": "--cb_explore_adf"}
    workspace = vowpalwabbit.Workspace(options.get(kind, "--cb_explore_adf --dsjson"), quiet=True)
    for text in file.read_text().strip().split("\n\n" if kind == "cb_adf" else "\n"):
        parsed = workspace.parse(text)
        examples = parsed if isinstance(parsed, list) else [parsed]
        labels = [one.get_label(vowpalwabbit.LabelType.CONTEXTUAL_BANDIT) for one in examples]
        costs = (cost for label in labels for cost in label.costs)
        (taken,) = (cost for cost in costs if cost.probability > 0)
        yield 4 if kind == "cb" else len(examples) - 1, taken.cost, taken.probability
        workspace.learn(parsed)
        workspace.finish_example(parsed)


if __name__ == "__main__":
    estimator = ips.Estimator()
    for actions, cost, probability in _labels(Path(sys.argv[1])):
        estimator.add_example(p_log=probability, r=-cost, p_pred=1 / actions)
    print(estimator.get())
