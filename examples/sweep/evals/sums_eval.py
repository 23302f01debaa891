from evalyard import EvalContext, define_eval


@define_eval(rows=[(137 * n % 1000, 941 * n % 1000) for n in range(1, 201)])
async def test(t: EvalContext, row: tuple[int, int]) -> None:
    """Adds two numbers."""
    await t.send(f"What is {row[0]} + {row[1]}?")
    assert t.reply == str(sum(row))
