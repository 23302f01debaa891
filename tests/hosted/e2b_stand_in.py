"""E2B's REST API, and the Connect protocol of the daemon in its machines."""

import base64
import json
import struct
from urllib.parse import parse_qsl, unquote
from uuid import uuid4

from aiohttp import web

from tests.hosted.cloud import TOKEN, Refused


def refusal(code, message):
    return web.json_response({"code": code, "message": message}, status=code)


def frame(message, flags=0):
    data = json.dumps(message).encode()
    return struct.pack(">BI", flags, len(data)) + data


class E2BStandIn:
    def __init__(self, cloud):
        self.cloud = cloud
        self.by_idempotency_key = {}
        self.named_snapshots = {}
        self.templates = {"base": None, "custom": "custom"}
        self.app = web.Application(middlewares=[self.authenticate], client_max_size=4 << 20)
        self.app.add_routes(
            [
                web.post("/v2/sandboxes", self.create),
                web.get("/v2/sandboxes", self.list),
                web.delete("/sandboxes/{id}", self.kill),
                web.post("/sandboxes/{id}/snapshots", self.snapshot),
                web.get("/snapshots", self.snapshots),
                web.post("/v3/templates", self.new_template),
                web.post("/v2/templates/{id}/builds/{build}", self.build),
                web.get("/templates/{id}/builds/{build}/status", self.build_status),
                web.post("/process.Process/Start", self.start),
                web.post("/process.Process/SendInput", self.send_input),
                web.post("/process.Process/CloseStdin", self.close_stdin),
            ]
        )

    @web.middleware
    async def authenticate(self, request, handler):
        if id := request.headers.get("E2b-Sandbox-Id"):
            return await handler(request) if id in self.cloud.running else refusal(502, "gone")
        if request.headers.get("X-API-KEY") != TOKEN:
            return refusal(401, "Invalid API key")
        return await handler(request)

    def describe(self, rented):
        return {
            "sandboxID": rented.id,
            "metadata": rented.labels,
            "templateID": rented.image or "base",
            "clientID": "client",
            "envdVersion": "0.6.4",
            "state": "running",
            **dict.fromkeys(["startedAt", "endAt", "expiresAt"], "2030-01-01T00:00:00Z"),
            **dict.fromkeys(["cpuCount", "memoryMB", "diskSizeMB", "pausedRetentionSeconds"], 2),
        }

    async def create(self, request):
        body, key = await request.json(), request.headers.get("Idempotency-Key", uuid4())
        try:
            rented = self.by_idempotency_key.get(key) or await self.cloud.create(
                uuid4().hex,
                body["metadata"],
                self.templates.get(body["templateID"], body["templateID"]),
                body["timeout"],
                body["allow_internet_access"],
                (body.get("cpuCount"), body.get("memoryMB")),
            )
        except Refused as error:
            return refusal(404, str(error))
        self.by_idempotency_key[key] = rented
        if self.cloud.loses_answer():
            return web.Response(status=504, headers={"Retry-After": "0"})
        return web.json_response(self.describe(rented), status=201)

    async def list(self, request):
        labels = {unquote(k): unquote(v) for k, v in parse_qsl(request.query.get("metadata", ""))}
        found, page = self.cloud.find(labels), int(request.query.get("nextToken", 0))
        return web.json_response(
            [self.describe(rented) for rented in found[page : page + 1]],
            headers={"X-Next-Token": str(page + 1)} if found[page + 1 :] else {},
        )

    async def kill(self, request):
        found = await self.cloud.destroy(request.match_info["id"])
        return web.Response(status=204) if found else refusal(404, "not found")

    async def new_template(self, request):
        name = (await request.json())["name"]
        lists = {key: [name] for key in ("names", "tags", "aliases")}
        fields = {"templateID": name, "buildID": "1", "public": False, **lists}
        return web.json_response(fields, status=202)

    async def build(self, request):
        self.templates[request.match_info["id"]] = (await request.json())["fromImage"]
        return web.Response(status=202)

    async def build_status(self, request):
        ids = {"templateID": request.match_info["id"], "buildID": "1"}
        return web.json_response({**ids, "status": "ready", "logs": [], "logEntries": []})

    async def snapshot(self, request):
        if (await request.json()).keys() != {"name"}:
            return refusal(400, "Filesystem-only snapshots are not enabled for this team")
        name, id = (await request.json())["name"], request.match_info["id"]
        self.named_snapshots[name] = {"snapshotID": await self.cloud.snapshot(id), "names": [name]}
        return web.json_response(self.named_snapshots[name], status=201)

    async def snapshots(self, request):
        found = self.named_snapshots.get(request.query["name"])
        return web.json_response([found] if found else [])

    async def start(self, request):
        body = json.loads((await request.read())[5:])
        pid = self.cloud.start(
            request.headers["E2b-Sandbox-Id"],
            [body["process"]["cmd"], *body["process"]["args"]],
            body["process"].get("envs", {}),
            root=request.headers.get("Authorization") == "Basic cm9vdDo=",
            wants_stdin=body.get("stdin"),
            limit=int(request.headers["Connect-Timeout-Ms"]) / 1000,
        )
        process = self.cloud.processes[pid]
        response = web.StreamResponse(headers={"Content-Type": "application/connect+json"})
        await response.prepare(request)
        await response.write(frame({"event": {"start": {"pid": int(pid)}}}))
        async for stream, data in process.output():
            await response.write(
                frame({"event": {"data": {stream: base64.b64encode(data).decode()}}})
            )
        await response.write(frame({"event": {"end": {"exitCode": await process.exit_code}}}))
        await response.write(frame({}, flags=2))
        return response

    async def send_input(self, request):
        body = await request.json()
        process = self.cloud.processes[str(body["process"]["pid"])]
        process.stdin += base64.b64decode(body["input"]["stdin"])
        return web.json_response({})

    async def close_stdin(self, request):
        self.cloud.processes[str((await request.json())["process"]["pid"])].stdin_closed.set()
        return web.json_response({})
