import os

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate


@task
def cases():
    numbers = range(1, int(os.environ["EVALS"]) + 1)
    samples = [Sample(f"case {n}", target=f"the answer is {n}", id=n) for n in numbers]
    return Task(samples, solver=generate(), scorer=includes())
