from evalyard import EvalContext, define_eval
from evalyard.expect import includes


@define_eval
async def test(t: EvalContext) -> None:
    """Writes the note where it was asked to."""
    turn = await t.send('Save "buy milk" to notes.txt')
    turn.called_tool("write_file", input={"path": "notes.txt"})
    t.sandbox.file_changed("notes.txt")
    t.check(t.sandbox.file("notes.txt"), includes("buy milk"))
