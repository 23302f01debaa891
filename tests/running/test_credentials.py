"""Credentials that come from Prefect's blocks or from code."""

import os
import uuid

import pytest
from prefect.blocks.system import Secret

import evalyard
from evalyard import UsageError, define_agent, define_eval, define_experiment
from evalyard.adapters import chat_agent
from evalyard.flows.blocks import using_blocks
from evalyard.flows.connection import use_server
from evalyard.runtime.secrets import mask, read_blocks_into_environment


@pytest.fixture
def block():
    """Saves a Secret block, and gives its name."""
    name = f"key-{uuid.uuid4()}"

    def save(value):
        with use_server(by_run=True):
            Secret(value=value).save(name)
        return name

    yield save
    with use_server(by_run=True):
        Secret.delete(name)


@define_eval
async def greeting(t):
    await t.send("hello")
    assert t.reply


def test_api_key_env_names_a_block_and_code_registers_a_secret(
    tmp_path, service, block, capsys, quick_retries
):
    key, own = f"sk-{uuid.uuid4()}", "tiger lily"
    name, seen = f"prefect.blocks.secret.{block(key)}", []
    service.behave = lambda text, headers: seen.append(headers["authorization"]) or (401, {})

    @define_agent
    async def careless(input, ctx):
        raise RuntimeError(f"{evalyard.register_secret(own)} is no good")

    chat = chat_agent(base_url=service.url, api_key_env=name)
    experiments = {"chat": define_experiment(agent=chat, model="m")}
    evalyard.run(
        experiments | {"own": define_experiment(agent=careless)}, greeting, project=tmp_path
    )
    printed = capsys.readouterr().out
    assert seen == [f"Bearer {key}"] and mask(key) == "[masked]"
    assert "[masked] is no good" in printed and own not in printed
    with pytest.raises(UsageError, match="at least 6"):
        evalyard.register_secret("pin")


def test_a_block_that_holds_json_is_masked_and_a_missing_one_is_named(block, monkeypatch):
    login = {"user": "sam", "password": "Tr0ub4dor", "tokens": [f"{uuid.uuid4()}"]}
    name = block(login)
    with use_server(by_run=True), using_blocks():
        Secret.load(name)
        assert mask(f"sam Tr0ub4dor {login['tokens'][0]}") == "sam [masked] [masked]"
        for named, complaint in [(name, "holds JSON"), ("absent", "SHOP_KEY names .* absent")]:
            monkeypatch.setitem(os.environ, "SHOP_KEY", f"prefect.blocks.secret.{named}")
            with pytest.raises(UsageError, match=complaint):
                read_blocks_into_environment()
