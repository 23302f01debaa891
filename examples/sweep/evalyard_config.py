from evalyard import define_config

config = define_config(
    name="Sweep",
    pricing={
        "small": {"input_per_mtok": 0.5, "output_per_mtok": 2.0},
        "large": {"input_per_mtok": 3.0, "output_per_mtok": 15.0},
    },
)
