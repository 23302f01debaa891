#!/bin/bash
cd "$(mktemp -d)"
mkdir notes
touch notes/plain.txt "notes/two words.txt" notes/other.md
backup notes copy

reward=0 plain=0
[ -f copy/plain.txt ] && plain=1
[ "$(ls copy)" = $'plain.txt\ntwo words.txt' ] && reward=1
echo "{\"reward\": $reward, \"plain_names\": $plain}" > /logs/verifier/reward.json
