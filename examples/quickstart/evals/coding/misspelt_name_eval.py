from evalyard import EvalContext, define_eval
from evalyard.expect import command_succeeded

HIDDEN_TEST = "from cart import total; assert total([10, 30], discount=0.25) == 30"


@define_eval
async def test(t: EvalContext) -> None:
    """Mends the bug, as a test that it never saw confirms."""
    await t.sandbox.upload_directory("fixture")
    await t.send("`python3 cart.py` fails. Please mend it.")
    t.tool_order(["shell", "file_edit", "shell"])
    t.sandbox.file_changed("cart.py")
    t.check(await t.sandbox.run_command("python3", ["-c", HIDDEN_TEST]), command_succeeded())
