from calculator import calculator

from evalyard import define_experiment

experiment = define_experiment(
    agent=calculator,
    matrix={
        "model": ["small", "large"],
        "prompt": {
            "terse": "Answer with a number.",
            "steps": "Work step by step, and answer with a number.",
            "check": "Work step by step. Check your work, and answer with a number.",
        },
        "temperature": [0, 1],
    },
)
