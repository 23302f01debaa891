"""A project's identity is the same in every clone, and differs between projects."""

import shutil

import pytest

from evalyard.model.errors import UsageError
from evalyard.project.identity import identify
from evalyard.runtime.repositories import address_of
from tests.repositories import git
from tests.support import needs


def repository(folder, remote=None):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-b", "main")
    for number in range(2):
        git(folder, "commit", "--allow-empty", "-m", f"{folder} {number}")
    if remote:
        git(folder, "remote", "add", "origin", remote)
    return folder


@pytest.mark.parametrize(
    ("address", "urls"),
    {
        "github.com/acme/shop": [
            "https://github.com/acme/shop",
            "https://github.com/Acme/Shop.git/",
            "https://x-access-token:s3cr@t@github.com/acme/shop.git",
            "https://github.com/acme/shop.git?token=secret",
            "git@github.com:acme/shop.git",
            "github.com:/acme/shop",
            "ssh://git@ssh.github.com:443/acme/shop.git",
            "git://github.com/acme/shop.git",
        ],
        "dev.azure.com/acme/my team/shop": [
            "https://acme@dev.azure.com/acme/My%20Team/_git/shop",
            "git@ssh.dev.azure.com:v3/acme/My%20Team/shop",
            "https://acme.visualstudio.com/DefaultCollection/My%20Team/_git/shop",
            "acme@vs-ssh.visualstudio.com:v3/acme/My%20Team/shop",
        ],
        "git.acme.com/team/shop": [
            "https://git.acme.com/scm/team/shop.git",
            "ssh://git@git.acme.com:7999/team/shop.git",
        ],
        None: ["/srv/shop.git", "../shop", "./a:b"],
    }.items(),
)
def test_each_spelling_of_a_remote_gives_one_address(address, urls):
    assert {address_of(url) for url in urls} == {address}


@pytest.mark.parametrize("remote", [None, "git@example.com:acme/shop.git", "bare"])
def test_clones_and_worktrees_have_the_identity_of_their_source(tmp_path, remote):
    source = upstream = repository(tmp_path / "shop", remote)
    if remote == "bare":
        upstream = tmp_path / "shop.git"
        git(tmp_path, "clone", "--bare", source, upstream)
        git(source, "remote", "set-url", "origin", "../shop.git")
    git(tmp_path, "clone", upstream, "whole")
    git(tmp_path, "clone", "--depth=1", "--origin=other", upstream.as_uri(), "shallow")
    git(source, "worktree", "add", "--detach", tmp_path / "worktree")
    shutil.copytree(source, tmp_path / "copy")
    names = ("shop", "whole", "shallow", "worktree", "copy")
    assert len({identify(tmp_path / name, None).id for name in names}) == 1


@needs("ssh")
def test_shorthands_and_ssh_aliases_are_followed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text("Host work\n  HostName example.com\n")
    shop = repository(tmp_path / "shop", "https://example.com/acme/shop")
    plain = identify(shop, None)
    git(shop, "config", "url.https://example.com/.insteadOf", "ex:")
    for url in ("ex:acme/shop", "git@work:acme/shop.git"):
        git(shop, "remote", "set-url", "origin", url)
        assert identify(shop, None) == plain


def test_name_repository_and_folder_each_tell_projects_apart(tmp_path):
    shop = repository(tmp_path / "shop", "https://example.com/acme/shop")
    identities = [
        identify(shop, None),
        identify(shop, "Returns"),
        identify(shop, "退货"),
        identify(shop, "客服"),
        identify(shop / "a", "Returns"),
        identify(shop / "b", "Returns"),
        identify(repository(tmp_path / "fork", "https://example.com/other/shop"), None),
        identify(repository(tmp_path / "mirror", "https://example.org/acme/shop"), None),
        identify(repository(tmp_path / "x/local"), None),
        identify(repository(tmp_path / "y/local"), None),
        identify(tmp_path / "no-git", None),
        identify(tmp_path / "no-git-either", None),
    ]
    assert len({one.id for one in identities}) == len(identities)
    # Stores hold this id, so the way in which it is made must never change.
    assert (identities[0].id, identities[0].name) == ("shop-2b44d0e2", "shop")
    assert identify(shop, {"zh-CN": "退货", "en": "Returns"}) == identities[1]
    assert identify(tmp_path / "here", "Returns") == identify(tmp_path / "there", "Returns")


def test_the_id_can_be_given(tmp_path, monkeypatch):
    monkeypatch.setenv("EVALYARD_PROJECT", "shop-1a2b3c4d")
    assert identify(tmp_path, None).id == "shop-1a2b3c4d"
    monkeypatch.setenv("EVALYARD_PROJECT", "../shop")
    with pytest.raises(UsageError, match="takes a project's id"):
        identify(tmp_path, None)
