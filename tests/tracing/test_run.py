"""Spans from the real OpenTelemetry SDK, through `evalyard run`."""

import json
import socket
from collections import Counter

SECRET = "sk-traced-0123456789abcdef"
TRACED = """
    import asyncio
    import os

    from opentelemetry.exporter.otlp.proto.http import Compression
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.propagate import extract
    from opentelemetry.sdk.trace import TracerProvider

    from evalyard import Turn


    def tracer(endpoint, processor):
        provider = TracerProvider(shutdown_on_exit=False)
        exporter = OTLPSpanExporter(endpoint, compression=Compression.Gzip)
        provider.add_span_processor(processor(exporter))
        return provider.get_tracer("test")


    async def work(tracer, ctx, text, headers, together):
        marks = {"owner": f"{ctx.eval_id} {text}", "key": os.environ["SOME_API_KEY"]}
        marks["ratio"] = float("nan")
        with tracer.start_as_current_span("handle", extract(headers), attributes=marks):
            await together.wait()
            tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.id": text}
            with tracer.start_as_current_span("look up", attributes=marks | tool):
                await asyncio.sleep(0)
        return Turn(events=[{"type": "action.called", "call_id": text, "name": "f", "input": {}}])
"""
PROJECT = {
    "traced.py": TRACED,
    "evals/ask_eval.py": """
        from evalyard import define_eval

        @define_eval(rows=[f"n{n}" for n in range(20)], key=str)
        async def test(t, row):
            await t.send("0")
            await t.send("1")
            t.called_tool("f")
    """,
    # One exporter for all attempts, whose spans come in batches, after the attempts have ended.
    "experiments/batched.py": """
        import asyncio
        from functools import cache, partial

        import traced
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        from evalyard import define_agent, define_experiment
        from evalyard.adapters import Tracing, kinds_by_name

        together = asyncio.Barrier(20)
        batches = partial(BatchSpanProcessor, schedule_delay_millis=2000)
        shared = cache(lambda endpoint: traced.tracer(endpoint, batches))

        @define_agent(tracing=Tracing(scope="run"), span_mapper=kinds_by_name({"handle": "turn"}))
        async def agent(input, ctx):
            tracer = shared(ctx.telemetry.endpoint)
            tracer.start_span("stray").end()
            return await traced.work(tracer, ctx, input.text, ctx.telemetry.headers, together)

        experiment = define_experiment(agent=agent, max_concurrency=20)
    """,
    # It ignores `traceparent`, and its exporter blocks the runner's event loop.
    "experiments/blocking.py": """
        import asyncio

        import traced
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor

        from evalyard import define_agent, define_experiment
        from evalyard.adapters import Tracing

        together = asyncio.Barrier(20)

        def configure(sandbox, ctx):
            ctx.session.state["url"] = ctx.telemetry.env["URL"]

        @define_agent(tracing=Tracing(env=lambda url: {"URL": url}, configure=configure))
        async def agent(input, ctx):
            tracer = traced.tracer(ctx.session.state["url"], SimpleSpanProcessor)
            return await traced.work(tracer, ctx, input.text, {}, together)

        experiment = define_experiment(agent=agent, max_concurrency=20)
    """,
}


def test_spans_land_on_their_own_turn_when_twenty_attempts_run_at_once(project):
    done = project.write(PROJECT).cli("run", "--processes", 1, env={"SOME_API_KEY": SECRET})

    spans = project.rows("spans")
    for span in spans:
        attributes = json.loads(span["attributes"])
        assert attributes["owner"] == f"{span['eval_id']} {span['turn']}"
        assert attributes["key"] == "[masked]"
        assert span["call_id"] == (str(span["turn"]) if span["kind"] == "tool" else None)
    assert Counter((span["experiment"], span["kind"]) for span in spans) == {
        ("batched", "turn"): 40,
        ("batched", "tool"): 40,
        ("blocking", "other"): 40,
        ("blocking", "tool"): 40,
    }
    assert (done.stdout + done.stderr).count("40 spans carried no known trace id") == 1


def test_a_port_in_use_is_a_configuration_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        config = f"""
            from evalyard import define_config

            config = define_config(telemetry={{"port": {port}}})
        """
        done = project.write(PROJECT | {"evalyard_config.py": config}).cli("run", code=2)

    assert f"cannot listen on port {port}" in done.stderr
