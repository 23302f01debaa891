"""Vercel's REST API. A sandbox has one session here, which has the same name."""

import base64
import codecs
import json

from aiohttp import web

from tests.hosted.cloud import TOKEN, Refused


def refusal(status, message):
    return web.json_response({"error": {"code": "refused", "message": message}}, status=status)


def session(id, status="running"):
    return {"id": id, "status": status, "cwd": "/vercel/sandbox"}


def sandbox(rented):
    return {"name": rented.id, "currentSessionId": rented.id, "tags": rented.labels}


def command(id, session_id, exit_code=None):
    fields = {"name": "sh", "args": [], "cwd": "/", "startedAt": 1, "exitCode": exit_code}
    return {"command": {"id": id, "sessionId": session_id, **fields}}


def snapshot(id):
    numbers = dict.fromkeys(["sizeBytes", "createdAt", "updatedAt"], 1)
    return {"id": id, "sourceSessionId": "any", "region": "iad1", "status": "created", **numbers}


class VercelStandIn:
    def __init__(self, cloud):
        self.cloud = cloud
        self.stopped = set()
        self.app = web.Application(middlewares=[self.authenticate], client_max_size=4 << 20)
        self.app.add_routes(
            [
                web.post("/v3/sandboxes", self.create),
                web.get("/v2/sandboxes", self.list),
                web.get("/v2/sandboxes/snapshots/{snapshot}", self.get_snapshot),
                web.get("/v2/sandboxes/{id}", self.get),
                web.delete("/v2/sandboxes/{id}", self.destroy),
                web.post("/v2/sandboxes/sessions/{id}/stop", self.stop),
                web.post("/v2/sandboxes/sessions/{id}/snapshot", self.snapshot),
                web.post("/v2/sandboxes/sessions/{id}/cmd", self.run),
                web.post("/v2/sandboxes/sessions/{id}/cmd/{command}/stdin", self.stdin),
            ]
        )

    @web.middleware
    async def authenticate(self, request, handler):
        if request.headers.get("Authorization") != f"Bearer {TOKEN}":
            return refusal(403, "Not authorized")
        id = request.match_info.get("id")
        if id and id not in self.cloud.running:
            return refusal(404, "not found")
        if id in self.stopped and "/sessions/" in request.path:
            return refusal(410, "the session has stopped")
        return await handler(request)

    def answer(self, rented):
        return web.json_response({"sandbox": sandbox(rented), "session": session(rented.id)})

    async def create(self, request):
        body = await request.json()
        if body["name"] in self.cloud.running:
            return refusal(409, "the name is taken")
        assert body["persistent"] is False
        resources = body.get("resources", {})
        try:
            rented = await self.cloud.create(
                body["name"],
                body["tags"],
                body.get("source", {}).get("snapshotId") or body.get("image"),
                body["timeout"] / 1000,
                body.get("networkPolicy") != {"mode": "deny-all"},
                (resources.get("vcpus"), resources.get("memory")),
            )
        except Refused as error:
            return refusal(404, str(error))
        return refusal(504, "timed out") if self.cloud.loses_answer() else self.answer(rented)

    async def list(self, request):
        found = self.cloud.find(dict([request.query["tags"].split(":")]))
        page = int(request.query.get("cursor", 0))
        return web.json_response(
            {
                "sandboxes": [sandbox(rented) for rented in found[page : page + 1]],
                "pagination": {"count": 1, "next": str(page + 1) if found[page + 1 :] else None},
            }
        )

    async def get(self, request):
        return self.answer(self.cloud.running[request.match_info["id"]])

    async def destroy(self, request):
        return self.answer(await self.cloud.destroy(request.match_info["id"]))

    async def stop(self, request):
        self.stopped.add(id := request.match_info["id"])
        return web.json_response({"session": session(id, "stopped")})

    async def snapshot(self, request):
        self.stopped.add(id := request.match_info["id"])
        saved = snapshot(await self.cloud.snapshot(id))
        return web.json_response({"snapshot": saved, "session": session(id, "stopped")})

    async def get_snapshot(self, request):
        if (id := request.match_info["snapshot"]) not in self.cloud.snapshots:
            return refusal(404, "not found")
        return web.json_response({"snapshot": snapshot(id)})

    async def run(self, request):
        body, id = await request.json(), request.match_info["id"]
        name = self.cloud.start(
            id,
            [body["command"], *body["args"]],
            body.get("env", {}),
            root=body.get("sudo"),
            wants_stdin=body.get("attachStdin"),
            limit=body["timeout"] / 1000,
        )
        process, response = self.cloud.processes[name], web.StreamResponse()
        await response.prepare(request)

        async def send(record):
            await response.write(json.dumps(record).encode() + b"\n")

        await send(command(name, id))
        decoder = codecs.getincrementaldecoder("utf-8")
        decoders = {"stdout": decoder("replace"), "stderr": decoder("replace")}
        async for stream, data in process.output():
            await send({"stream": stream, "data": decoders[stream].decode(data)})
        await send(command(name, id, await process.exit_code))
        return response

    async def stdin(self, request):
        body, name = await request.json(), request.match_info["command"]
        process = self.cloud.processes[name]
        process.stdin += base64.b64decode(body.get("data", ""))
        if body.get("close"):
            process.stdin_closed.set()
        written = {"bytesWritten": len(process.stdin)}
        return web.json_response(command(name, request.match_info["id"]) | written)
